// The interface between octavo-run and its video module, which reads and writes video files with FFmpeg.
//
// The module is loaded on demand, because FFmpeg's shared libraries take longer to load than a small image takes to
// run.
#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "octavo/octavo.hpp"

namespace octavo::tool {

struct VideoOptions {
  octavo_matrix matrix = OCTAVO_MATRIX_BY_SIZE;         // any other value overrides the stream's tag
  octavo_matrix output_matrix = OCTAVO_MATRIX_BY_SIZE;  // OCTAVO_MATRIX_BY_SIZE selects the input's, if that is known
  std::optional<bool> full_range;                       // overrides the stream's tag
  std::string encoder_name;                             // empty for the default
  std::vector<std::string> encoder_options;             // each is KEY=VALUE, or several separated by colons
  bool assumes_progressive = false;
  bool allows_damage = false;
};

struct OutputGeometry {
  ImageSize size;
  // Multiplies the input's pixel aspect ratio, to preserve the display aspect ratio. Both are in 1..2^32.
  int64_t aspect_numerator = 1;
  int64_t aspect_denominator = 1;
};

// The model's side of a video job. Only the thread that started the job calls it.
class FrameProcessor {
 public:
  virtual ~FrameProcessor() = default;

  // Fixes the output size from the first frame's size. `is_transposed` is true if players rotate frames by 90 degrees.
  virtual OutputGeometry start_video(ImageSize input_size, bool is_subsampled, bool is_transposed) = 0;
  virtual bool is_output_gray(bool is_input_gray) const = 0;
  virtual void run_frame(const octavo_frame& input, const octavo_frame& output) = 0;
  virtual void run_image(const octavo_image& input, const octavo_image& output) = 0;
  // `progress` is in 0..1, or negative if the length is unknown. A duplicate frame reuses the previous result.
  virtual void count_frame(float progress, bool is_duplicate) = 0;
  virtual void print_warning(const std::string& message) = 0;
};

struct VideoFileJob {
  std::FILE* input = nullptr;
  std::string input_name;
  std::FILE* output = nullptr;
  std::string output_name;
  std::string output_extension;  // in lower case, without the dot
  bool is_output_seekable = false;
  VideoOptions options;
  int thread_count = 0;  // for each of the decoder and the encoder; 0 for FFmpeg's default
  bool strips_metadata = false;
  bool keeps_location = false;
};

// The module's only export. Sets `description` to the output's encoder and pixel format. Throws on failure.
using ProcessVideoFile = void (*)(const VideoFileJob& job, FrameProcessor& processor, std::string& description);
inline constexpr const char* kProcessVideoFileSymbol = "octavo_process_video_file";

}  // namespace octavo::tool
