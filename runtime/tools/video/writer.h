// Multiplexes the encoded video with the input's other streams, chapters and tags.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/tools/video/containers.h"
#include "runtime/tools/video/encoder.h"
#include "runtime/tools/video/reader.h"
#include "runtime/tools/video/transcoders.h"

namespace octavo::video {

// One thread may write the video while another passes the other streams' packets.
class Writer {
 public:
  // Writes the header, and warns through `processor` about each stream that the container cannot store.
  Writer(const tool::VideoFileJob& job, const Container& container, const Reader& reader, const Encoder& encoder,
         tool::FrameProcessor& processor);

  // `packet` is in the encoder's time base.
  void write_video_packet(AVPacket& packet);
  void copy_packet(AVPacket& packet);
  // Flushes the transcoders and writes the index.
  void finish(tool::FrameProcessor& processor);

 private:
  struct Track {
    AVStream* stream = nullptr;  // null if the input stream has no packets to write
    AVRational time_base{};      // of the packets that write_packet() receives
    std::unique_ptr<Transcoder> transcoder;
    int64_t last_decode_timestamp = AV_NOPTS_VALUE;
  };

  AVStream& add_stream(const AVStream& source);
  // Returns false if the container cannot store `source`.
  bool add_track(const AVStream& source, Track& track);
  void add_cover_attachment(const AVStream& source);
  void write_packet(Track& track, AVPacket& packet);

  const tool::VideoFileJob& job_;
  const Container& container_;
  std::string error_message_;
  IoContext io_;
  std::unique_ptr<AVFormatContext, FreeByPointer<avformat_free_context>> muxer_;
  std::vector<Track> tracks_;  // one per input stream
  int video_index_;
  bool has_late_stream_ = false;
  std::mutex mutex_;  // guards the muxer
};

}  // namespace octavo::video
