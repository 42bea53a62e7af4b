#include <cstdio>

#include "runtime/io/input_file.h"
#include "tests/fuzz/target.h"

#ifdef OCTAVO_FUZZ

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  octavo::testing::fuzz_one_input({bytes, size});
  return 0;
}

#else

// Replays the files on the command line, as libFuzzer would, with any compiler.
int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    std::fprintf(stderr, "%s\n", argv[i]);
    octavo::testing::fuzz_one_input(octavo::io::read_file(argv[i], 1 << 24));
  }
  return argc > 1 ? 0 : 1;
}

#endif
