// Each fuzz target defines one function. libFuzzer calls it in the `fuzz` preset, and main.cpp in other builds.
#pragma once

#include <cstdint>
#include <span>

namespace octavo::testing {

// Returns if the input was accepted, or rejected with an Error. Any escaping exception is a finding.
void fuzz_one_input(std::span<const uint8_t> bytes);

}  // namespace octavo::testing
