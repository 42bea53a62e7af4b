// Converts the audio and subtitle streams whose codec the output container cannot store.
#pragma once

#include <functional>
#include <memory>

#include "runtime/tools/video/ffmpeg.h"

namespace octavo::video {

class Transcoder {
 public:
  // Receives packets in the encoder's time base.
  using PacketWriter = std::function<void(AVPacket&)>;

  virtual ~Transcoder() = default;
  virtual const AVCodecContext& encoder() const = 0;
  // A null `packet` ends the stream.
  virtual void convert_packet(AVPacket* packet, const PacketWriter& write_packet) = 0;
};

// `stream` is audio or text subtitles.
std::unique_ptr<Transcoder> make_transcoder(const AVStream& stream, const char* encoder_name, bool has_global_header);

}  // namespace octavo::video
