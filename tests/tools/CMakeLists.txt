octavo_add_test(worker-pool SOURCES worker_pool_test.cpp LIBRARIES octavo_worker_pool)

if(NOT OCTAVO_BUILD_TOOLS OR NOT OCTAVO_WITH_IMAGE_CODECS OR CMAKE_CROSSCOMPILING OR NOT UNIX)
  return()
endif()

# NumPy and Pillow write the inputs and read the results, so the tools are checked against other implementations.
function(octavo_has_numpy_and_pillow result python)
  execute_process(COMMAND ${python} -c "import numpy, PIL" RESULT_VARIABLE exit_code ERROR_QUIET)
  if(exit_code)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
  set(validator VALIDATOR octavo_has_numpy_and_pillow)
endif()
find_program(OCTAVO_TEST_PYTHON python3 ${validator})
if(NOT OCTAVO_TEST_PYTHON)
  message(WARNING "Skipping the tests of the tools, which need Python with NumPy and Pillow")
  return()
endif()

add_test(NAME tools COMMAND ${OCTAVO_TEST_PYTHON} -B -m unittest discover ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(tools PROPERTIES ENVIRONMENT OCTAVO_BIN=$<TARGET_FILE_DIR:octavo-run>)

# ThreadSanitizer is too slow for the entire suite, so it gets the tests that use several threads.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  add_test(NAME tool-threads COMMAND ${OCTAVO_TEST_PYTHON} -B -m unittest discover ${CMAKE_CURRENT_SOURCE_DIR}
                                     -k concurrent -k thread -k duplicate_frames -k damaged_stream)
  # A report must abort, because the default exit status, 66, would pass for an expected failure.
  set_tests_properties(tool-threads PROPERTIES ENVIRONMENT
                       "OCTAVO_BIN=$<TARGET_FILE_DIR:octavo-run>;TSAN_OPTIONS=halt_on_error=1 abort_on_error=1")
endif()
