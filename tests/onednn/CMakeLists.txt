if(TARGET octavo_onednn)
  find_package(dnnl CONFIG REQUIRED)
  octavo_add_test(onednn SOURCES ../robustness/allocator.cpp fallback_test.cpp
                  LIBRARIES octavo_onednn DNNL::dnnl octavo_compare octavo octavo_format)
  target_include_directories(test-onednn PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
endif()
