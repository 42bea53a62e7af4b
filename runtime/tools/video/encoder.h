// Chooses and configures the video encoder, and tags its stream.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "runtime/tools/video/containers.h"
#include "runtime/tools/video/pixel_formats.h"
#include "runtime/tools/video/reader.h"

namespace octavo::video {

class Encoder {
 public:
  // `preferred` has the output's size, tags and side data, and the pixel format that loses nothing. Its matrix and
  // range are those to use for YCbCr.
  Encoder(const tool::VideoFileJob& job, const Container& container, const Reader& reader, const AVFrame& preferred);

  // Like `preferred`, in the closest pixel format that the encoder takes.
  const AVFrame& prototype() const { return *prototype_; }
  // Returns the encoder's name, the pixel format and the color tags.
  std::string format_description() const;
  void describe_stream(AVStream& stream) const;

  // `frame` has its timestamp and duration in the input's time base. A null `frame` ends the stream.
  void encode(Frame frame, const std::function<void(AVPacket&)>& write_packet);

 private:
  void collect_options(Dictionary& options) const;
  AVPixelFormat choose_pixel_format(int preferred_format) const;
  // Returns FFmpeg's error code.
  int open_codec(const AVFrame& preferred, AVPixelFormat pixel_format);

  const tool::VideoFileJob& job_;
  const Container& container_;
  const Reader& reader_;
  const AVCodec& codec_;
  Frame prototype_;
  CodecContext context_;
  FormatConverter converter_;
  int64_t last_timestamp_ = AV_NOPTS_VALUE;
  std::map<int64_t, int64_t> durations_;  // by timestamp, of the frames that the encoder still buffers
};

}  // namespace octavo::video
