#include "runtime/tools/run/y4m_pipeline.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <memory>
#include <utility>

#include "runtime/tools/common/system.h"
#include "runtime/tools/run/y4m.h"

#ifdef __linux__
#include <fcntl.h>
#endif

namespace octavo::tool {
namespace {

// The default pipe buffer of 64 KiB would wake both processes fifty times per HD frame. The call fails harmlessly if
// `file` is not a pipe.
void enlarge_pipe_buffer([[maybe_unused]] std::FILE* file) {
#ifdef __linux__
  fcntl(fileno(file), F_SETPIPE_SZ, 1 << 20);
#endif
}

// Negative for a pipe.
int64_t get_remaining_bytes(std::FILE* file, const std::string& name) {
  const int64_t position = io::get_file_offset(file);
  if (position < 0 || !io::seek_file(file, 0, SEEK_END)) return -1;
  const int64_t end = io::get_file_offset(file);
  if (!io::seek_file(file, position)) io::throw_file_error("read", name);
  return end - position;
}

Y4mHeader make_output_stream_header(FrameProcessor& processor, Y4mHeader header) {
  const octavo_frame input = header.layout();
  const bool is_gray = input.format == OCTAVO_YUV400;
  const OutputGeometry geometry =
      processor.start_video({input.width, input.height}, !is_gray && input.format != OCTAVO_YUV444, false);
  if (processor.is_output_gray(is_gray) != is_gray) header.set_format(is_gray ? OCTAVO_YUV444 : OCTAVO_YUV400);
  header.widen_nonstandard_depth();
  header.set_size(geometry.size);
  header.scale_pixel_aspect_ratio(geometry.aspect_numerator, geometry.aspect_denominator);
  return header;
}

const char* get_matrix_name(octavo_matrix matrix) {
  return matrix == OCTAVO_BT601 ? "BT.601" : matrix == OCTAVO_BT709 ? "BT.709" : "BT.2020";
}

// The model accesses the front buffer while I/O uses the back buffer.
class FrameDoubleBuffer {
 public:
  FrameDoubleBuffer(const Y4mHeader& header, octavo_matrix matrix)
      : header_(header),
        matrix_(matrix != OCTAVO_MATRIX_BY_SIZE ? matrix
                                                : octavo_default_matrix(header.layout().width, header.layout().height)),
        front_buffer_(new uint8_t[header.get_frame_bytes()]),
        back_buffer_(new uint8_t[header.get_frame_bytes()]) {}

  const Y4mHeader& header() const { return header_; }
  octavo_matrix matrix() const { return matrix_; }
  uint8_t* front_buffer() const { return front_buffer_.get(); }
  uint8_t* back_buffer() const { return back_buffer_.get(); }
  void swap_buffers() { front_buffer_.swap(back_buffer_); }

  octavo_frame get_front_frame() const {
    octavo_frame frame = header_.make_frame(front_buffer());
    frame.matrix = matrix_;
    return frame;
  }

 private:
  Y4mHeader header_;
  octavo_matrix matrix_;
  std::unique_ptr<uint8_t[]> front_buffer_;
  std::unique_ptr<uint8_t[]> back_buffer_;
};

// Overlaps inference on frame n with reading frame n + 1 and writing frame n - 1.
class VideoPipeline {
 public:
  VideoPipeline(FrameProcessor& processor, Y4mReader& reader, FrameDoubleBuffer input_frames, io::AtomicFile& output,
                FrameDoubleBuffer output_frames)
      : processor_(processor),
        reader_(reader),
        output_(output),
        input_frames_(std::move(input_frames)),
        output_frames_(std::move(output_frames)) {}

  // `expected_frame_count` is 0 if unknown.
  void process_frames(int64_t expected_frame_count) {
    const std::string header_line = output_frames_.header().serialize_line();
    output_.write(header_line.data(), header_line.size());
    std::future<void> pending_write;
    for (ReadResult read_result = read_next_frame(false); read_result != ReadResult::kEndOfStream;) {
      input_frames_.swap_buffers();
      std::future<ReadResult> pending_read = std::async(std::launch::async, [this] { return read_next_frame(true); });
      if (read_result == ReadResult::kNewFrame) {
        output_frames_.swap_buffers();
        processor_.run_frame(input_frames_.get_front_frame(), output_frames_.get_front_frame());
      }
      if (pending_write.valid()) pending_write.get();
      pending_write =
          std::async(std::launch::async, [this, bytes = output_frames_.front_buffer()] { write_frame(bytes); });
      ++frame_count_;
      const float progress =
          static_cast<float>(frame_count_) / static_cast<float>(std::max(expected_frame_count, frame_count_));
      processor_.count_frame(expected_frame_count > 0 ? progress : -1, read_result == ReadResult::kDuplicateFrame);
      read_result = pending_read.get();
    }
    if (pending_write.valid()) pending_write.get();
  }

  std::string format_colors() const {
    const octavo_frame& layout = output_frames_.header().layout();
    std::string text = layout.full_range != 0 ? "full range" : "limited range";
    if (layout.format == OCTAVO_YUV400 && input_frames_.header().layout().format == OCTAVO_YUV400) return text;
    text.append(", ").append(get_matrix_name(input_frames_.matrix()));
    if (output_frames_.matrix() != input_frames_.matrix())
      text.append(" converted to ").append(get_matrix_name(output_frames_.matrix()));
    return text;
  }

 private:
  enum class ReadResult { kNewFrame, kDuplicateFrame, kEndOfStream };

  ReadResult read_next_frame(bool has_previous_frame) {
    if (!reader_.read_frame(input_frames_.back_buffer())) return ReadResult::kEndOfStream;
    const size_t frame_bytes = input_frames_.header().get_frame_bytes();
    return has_previous_frame &&
                   std::memcmp(input_frames_.back_buffer(), input_frames_.front_buffer(), frame_bytes) == 0
               ? ReadResult::kDuplicateFrame
               : ReadResult::kNewFrame;
  }

  // Flushes, so that a player that reads the pipe receives each frame immediately.
  void write_frame(const uint8_t* bytes) {
    output_.write(kY4mFrameLine.data(), kY4mFrameLine.size());
    output_.write(bytes, output_frames_.header().get_frame_bytes());
    if (std::fflush(output_.stream()) != 0) io::throw_file_error("write", output_.path());
  }

  FrameProcessor& processor_;
  Y4mReader& reader_;
  io::AtomicFile& output_;
  FrameDoubleBuffer input_frames_;
  FrameDoubleBuffer output_frames_;
  int64_t frame_count_ = 0;
};

}  // namespace

std::string process_y4m(FrameProcessor& processor, std::FILE* input, const std::string& input_name,
                        io::AtomicFile& output, const VideoOptions& options) {
  enlarge_pipe_buffer(input);
  enlarge_pipe_buffer(output.stream());
  Y4mReader reader(input, input_name);
  Y4mHeader header = reader.header();
  if (options.full_range) header.set_full_range(*options.full_range);
  const octavo_matrix output_matrix =
      options.output_matrix != OCTAVO_MATRIX_BY_SIZE ? options.output_matrix : options.matrix;
  VideoPipeline pipeline(processor, reader, {header, options.matrix}, output,
                         {make_output_stream_header(processor, header), output_matrix});
  const auto bytes_per_frame = static_cast<int64_t>(kY4mFrameLine.size() + header.get_frame_bytes());
  pipeline.process_frames(get_remaining_bytes(input, input_name) / bytes_per_frame);
  return pipeline.format_colors();
}

}  // namespace octavo::tool
