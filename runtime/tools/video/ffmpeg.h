// Ownership, errors and file access for FFmpeg's libraries, and the differences between FFmpeg 5.1 and later releases.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libavutil/pixdesc.h>
}

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace octavo::video {

inline constexpr AVRational kMicroseconds{1, AV_TIME_BASE};

template <auto kFree>
struct FreeByAddress {
  template <class T>
  void operator()(T* object) const {
    kFree(&object);
  }
};
template <auto kFree>
struct FreeByPointer {
  template <class T>
  void operator()(T* object) const {
    kFree(object);
  }
};
using CodecContext = std::unique_ptr<AVCodecContext, FreeByAddress<avcodec_free_context>>;
using Frame = std::unique_ptr<AVFrame, FreeByAddress<av_frame_free>>;
using Packet = std::unique_ptr<AVPacket, FreeByAddress<av_packet_free>>;

class Dictionary {
 public:
  Dictionary() = default;
  ~Dictionary() { av_dict_free(&entries_); }
  Dictionary(const Dictionary&) = delete;
  Dictionary& operator=(const Dictionary&) = delete;

  AVDictionary** get_address() { return &entries_; }
  // Returns null if `key` is missing.
  const char* find(const char* key) const;
  // A null `value` removes the entry.
  void set(const char* key, const char* value);

 private:
  AVDictionary* entries_ = nullptr;
};

// Stops FFmpeg from printing. Its last error message becomes part of the next exception on the same thread. If the
// `opaque` field of an AVFormatContext is set, it points to a std::string that receives that context's error messages.
void capture_log_messages();

[[noreturn]] void throw_error(const std::string& message);
// Returns the logged message, or else the description of the FFmpeg error code.
std::string describe_error(int error_code);
// Returns `result`, or throws an Error that starts with `message` if it is negative.
int check_result(int result, const std::string& message);

template <class T>
T* check_allocation(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return object;
}

inline Frame make_frame() { return Frame(check_allocation(av_frame_alloc())); }
inline Packet make_packet() { return Packet(check_allocation(av_packet_alloc())); }

// `decoder` may be null, which selects the stream's default decoder.
CodecContext open_decoder(const AVStream& stream, const AVCodec* decoder = nullptr, int thread_count = 1);

// Encodes `frame`, or flushes if it is null, and passes each finished packet to `write_packet`.
template <class Writer>
void encode_frame(AVCodecContext& encoder, const AVFrame* frame, const Writer& write_packet) {
  const std::string message = std::string("the encoder ") + encoder.codec->name + " failed";
  check_result(avcodec_send_frame(&encoder, frame), message);
  const Packet packet = make_packet();
  while (true) {
    const int result = avcodec_receive_packet(&encoder, packet.get());
    if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) return;
    check_result(result, message);
    write_packet(*packet);
  }
}

// FFmpeg gets open files instead of paths, so it never interprets a name as a protocol or a pattern.
struct IoContextDeleter {
  void operator()(AVIOContext* context) const;
};
using IoContext = std::unique_ptr<AVIOContext, IoContextDeleter>;
IoContext make_io_context(std::FILE* file, bool is_output, bool is_seekable);

bool is_interlaced(const AVFrame& frame);
// In the stream's time base; 0 if unknown.
int64_t& get_duration(AVFrame& frame);
// Returns a list that ends with AV_PIX_FMT_NONE, or null if the encoder takes any format.
const AVPixelFormat* get_pixel_formats(const AVCodec& encoder);
// Returns an empty span if the stream has no such side data.
std::span<const uint8_t> find_side_data(const AVStream& stream, AVPacketSideDataType type);
void add_side_data(AVStream& stream, AVPacketSideDataType type, std::span<const uint8_t> data);

}  // namespace octavo::video
