if(TARGET octavo_mapping)
  octavo_add_test(mapping SOURCES geometry_test.cpp value_range_test.cpp LIBRARIES octavo_mapping octavo_test_models octavo_random)
endif()
