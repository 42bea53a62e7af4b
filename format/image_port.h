// The mapping between image samples and the values of one input or output, with all defaults resolved.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace octavo::format {

// The origin of a port's image mapping.
enum class MappingBasis : uint8_t { kAssumed, kStated, kSourceModel, kQuantizers, kExampleArrays, kTestImages };

// value = (sample in 0..1 * range - mean[c]) / stddev[c], with c in the model's channel order.
struct ValueRange {
  float range = 1;
  std::array<float, 4> mean{};
  std::array<float, 4> stddev{1, 1, 1, 1};
  bool limited_range = false;  // the sample is first mapped to 16/255..235/255

  // The same mapping with `limited_range` folded into `range` and `mean`.
  ValueRange to_full_range() const;
  float map_sample(int channel, float pixel) const;
};

struct ImagePort {
  std::string error_message;  // if set, the port rejects images with this message, and the other fields are unused
  int32_t channel_count = 0;
  bool bgr = false;
  ValueRange value_range;
  MappingBasis basis = MappingBasis::kAssumed;
  bool has_input_quantizer = false;  // of an input: a quantizer clamps values far outside black..white
  float max_sample = 0;              // of an input: the model clips samples above this, with white as 1; 0 for no limit

  // The tensor contains floats, or quantized values q that represent (q - zero_point) * scale.
  bool has_quantized_storage = false;
  float zero_point = 0;
  float scale = 1;

  bool is_same_in_all_channels() const;
  // Throws error_message as an Error, if it is set.
  void check_supports_images() const;
};

}  // namespace octavo::format
