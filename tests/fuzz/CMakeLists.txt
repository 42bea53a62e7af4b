option(OCTAVO_FUZZ "Link the fuzz targets with libFuzzer" OFF)
add_custom_target(fuzzers)

# octavo_add_fuzzer(name SEEDS glob... LIBRARIES ...) builds bin/fuzz-<name> from <name>.cpp. CTest replays the seeds
# and inputs/<name>/, where each finding is kept. With libFuzzer, ./run starts from the same files.
function(octavo_add_fuzzer name)
  cmake_parse_arguments(FUZZER "" "" "SEEDS;LIBRARIES" ${ARGN})
  add_executable(fuzz-${name} ${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE octavo_fuzz_main ${FUZZER_LIBRARIES} octavo_io octavo)
  add_dependencies(fuzzers fuzz-${name})
  octavo_configure(fuzz-${name})
  octavo_optimize_lightly(fuzz-${name})
  file(GLOB inputs CONFIGURE_DEPENDS inputs/${name}/* ${FUZZER_SEEDS})
  add_test(NAME fuzz-${name} COMMAND fuzz-${name} ${inputs})
  list(JOIN inputs "," seeds)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.seeds "${seeds}")
endfunction()

add_library(octavo_fuzz_main OBJECT main.cpp)
octavo_configure(octavo_fuzz_main)
if(OCTAVO_FUZZ)
  target_compile_definitions(octavo_fuzz_main PRIVATE OCTAVO_FUZZ)
  target_link_options(octavo_fuzz_main INTERFACE -fsanitize=fuzzer)
endif()

octavo_add_fuzzer(npy)
octavo_add_fuzzer(model SEEDS ../format/fixtures/*.octavo LIBRARIES octavo_compare)
