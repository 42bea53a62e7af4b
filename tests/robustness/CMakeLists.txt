add_library(octavo_test_host STATIC host.cpp)
target_link_libraries(octavo_test_host PUBLIC octavo_compare octavo doctest::doctest)
octavo_configure(octavo_test_host)
octavo_optimize_lightly(octavo_test_host)

octavo_add_test(host SOURCES host_test.cpp LIBRARIES octavo_test_host)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  # The tests of addressing process gigabytes, which takes minutes under ThreadSanitizer.
  add_test(NAME host-threads COMMAND test-host "--test-case-exclude=*past 2^31 bytes*")
endif()
# A separate executable, because it replaces operator new.
octavo_add_test(allocation SOURCES allocation_test.cpp allocator.cpp LIBRARIES octavo_test_host)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_executable(octavo-soak soak.cpp)
  target_link_libraries(octavo-soak PRIVATE octavo)
  octavo_configure(octavo-soak)
  octavo_optimize_lightly(octavo-soak)
  if(TARGET octavo_onednn)
    target_link_libraries(octavo-soak PRIVATE octavo_onednn)
    target_compile_definitions(octavo-soak PRIVATE OCTAVO_SOAK_ONEDNN)
  endif()
endif()
