// --verify: runs a converted model on the user's inputs and compares the results with the source framework's outputs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace octavo::converter {

struct VerificationOptions {
  std::vector<std::string> input_paths;  // .npy files
  std::vector<std::string> expected_paths;
  // The maximum RMS error. Defaults to 1% of each expected output's range, or more for a network that is sensitive to
  // rounding (perturbation.h).
  std::optional<double> tolerance;
};

struct Comparison {
  std::string output_name;
  double rms_error = 0;
  double max_error = 0;
  double tolerance = 0;

  bool is_within_tolerance() const { return rms_error <= tolerance; }
};

std::vector<Comparison> verify_model(std::span<const uint8_t> file, const VerificationOptions& verification);

}  // namespace octavo::converter
