// Demultiplexes a video file and decodes its main video stream.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/tools/video/ffmpeg.h"
#include "runtime/tools/video/module.h"

namespace octavo::video {

class Reader {
 public:
  // With `resets_clock`, the timestamps of a broadcast or a disc, which are values of a running clock, start at 0.
  Reader(const tool::VideoFileJob& job, bool resets_clock);

  const AVFormatContext& container() const { return *container_; }
  const AVStream& video_stream() const { return *video_stream_; }
  AVRational frame_rate() const { return frame_rate_; }

  // Returns the next frame, with a strictly increasing timestamp, a duration and a pixel aspect ratio, or null at the
  // end. Passes the other streams' packets to `handle_packet`. Throws an Error for a damaged or interlaced video.
  using PacketHandler = std::function<void(Packet)>;
  Frame read_frame(const PacketHandler& handle_packet);

  // Returns the fraction of the video that precedes the end of `frame`, or -1 if the length is unknown. Thread-safe.
  float get_progress(AVFrame& frame) const;

 private:
  void open_container();
  void open_video_stream();
  void feed_decoder(const PacketHandler& handle_packet);
  void decode_packet(const AVPacket* packet);
  void shift_timestamps(AVPacket& packet);
  void finalize_frame(AVFrame& frame);
  void report_damage(const std::string& cause);

  const tool::VideoFileJob& job_;
  IoContext io_;
  std::string demuxer_error_;
  std::unique_ptr<AVFormatContext, FreeByAddress<avformat_close_input>> container_;
  AVStream* video_stream_ = nullptr;
  CodecContext decoder_;
  AVRational frame_rate_{};
  bool has_discontinuities_ = false;  // the format allows timestamps to jump, and files that are cut anywhere

  // In microseconds.
  int64_t timestamp_shift_ = 0;
  int64_t start_time_ = 0;
  int64_t duration_ = 0;
  std::vector<int64_t> next_decode_times_;  // per stream

  int64_t frame_count_ = 0;
  int64_t last_timestamp_ = 0;
  int64_t last_duration_ = 0;
  int64_t last_packet_end_ = 0;  // in bytes
};

}  // namespace octavo::video
