// The output containers, and what each can store.
#pragma once

#include <string>

#include "runtime/tools/video/ffmpeg.h"

namespace octavo::video {

class Container {
 public:
  // Throws an Error if `extension` is not that of a supported output.
  explicit Container(const std::string& extension);

  const AVOutputFormat& muxer() const { return *muxer_; }
  bool is_matroska() const { return kind_ == Kind::kMatroska; }
  bool is_webm() const { return kind_ == Kind::kWebm; }
  bool is_quicktime_family() const { return kind_ == Kind::kMp4 || kind_ == Kind::kMov; }
  bool is_transport_stream() const { return kind_ == Kind::kTransportStream; }
  bool is_y4m() const { return kind_ == Kind::kY4m; }

  bool can_store(AVCodecID codec) const;
  bool can_store_rotation() const;
  // Returns the number of samples to add to the timestamps of an audio stream.
  int get_audio_offset(const AVCodecParameters& parameters) const;
  // Return the name of the encoder for a stream that cannot be copied, or null if there is none.
  const char* get_audio_encoder() const;
  const char* get_text_subtitle_encoder() const;

  void set_muxer_options(bool is_seekable, Dictionary& options) const;

 private:
  enum class Kind { kMatroska, kWebm, kMp4, kMov, kTransportStream, kY4m };

  Kind kind_ = Kind::kMatroska;
  const AVOutputFormat* muxer_ = nullptr;
  bool is_blu_ray_ = false;
};

}  // namespace octavo::video
