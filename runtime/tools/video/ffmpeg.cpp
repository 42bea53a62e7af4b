#include "runtime/tools/video/ffmpeg.h"

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "format/error.h"
#include "runtime/tools/common/system.h"

#define OCTAVO_HAS_CODED_SIDE_DATA (LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 30, 100))

namespace octavo::video {
namespace {

thread_local char logged_error[256];

void store_log_message(void* source, int level, const char* format, va_list arguments) {
  if (level > AV_LOG_ERROR) return;
  char message[sizeof logged_error];
  std::vsnprintf(message, sizeof message, format, arguments);
  message[std::strcspn(message, "\n")] = 0;
  // The first message names the cause, and later ones its consequences.
  if (logged_error[0] == 0) std::memcpy(logged_error, message, sizeof message);
  if (source == nullptr || *static_cast<const AVClass**>(source) != avformat_get_class()) return;
  if (void* destination = static_cast<AVFormatContext*>(source)->opaque)
    *static_cast<std::string*>(destination) = message;
}

int read_bytes(void* user_data, uint8_t* bytes, int size) {
  auto* file = static_cast<std::FILE*>(user_data);
  const auto count = static_cast<int>(std::fread(bytes, 1, size, file));
  return count > 0 ? count : std::ferror(file) != 0 ? AVERROR(EIO) : AVERROR_EOF;
}

// FFmpeg 7 made the bytes const.
template <class Byte>
int write_bytes(void* user_data, Byte* bytes, int size) {
  auto* file = static_cast<std::FILE*>(user_data);
  return std::fwrite(bytes, 1, size, file) == static_cast<size_t>(size) && std::fflush(file) == 0 ? size
                                                                                                  : AVERROR(errno);
}

// FFmpeg measures the file by seeking to its end if AVSEEK_SIZE fails.
int64_t seek_to_offset(void* user_data, int64_t offset, int origin) {
  auto* file = static_cast<std::FILE*>(user_data);
  if ((origin & AVSEEK_SIZE) != 0) return AVERROR(ENOSYS);
  return io::seek_file(file, offset, origin & ~AVSEEK_FORCE) ? io::get_file_offset(file) : AVERROR(errno);
}

}  // namespace

const char* Dictionary::find(const char* key) const {
  const AVDictionaryEntry* entry = av_dict_get(entries_, key, nullptr, 0);
  return entry != nullptr ? entry->value : nullptr;
}

void Dictionary::set(const char* key, const char* value) {
  if (av_dict_set(&entries_, key, value, 0) < 0) throw std::bad_alloc();
}

void capture_log_messages() { av_log_set_callback(store_log_message); }

void throw_error(const std::string& message) { throw Error(ErrorKind::kInvalidArgument, message); }

std::string describe_error(int error_code) {
  char text[AV_ERROR_MAX_STRING_SIZE];
  av_strerror(error_code, text, sizeof text);
  std::string description = logged_error[0] != 0 ? logged_error : text;
  logged_error[0] = 0;
  return description;
}

int check_result(int result, const std::string& message) {
  if (result < 0) throw_error(message + " (" + describe_error(result) + ")");
  logged_error[0] = 0;
  return result;
}

CodecContext open_decoder(const AVStream& stream, const AVCodec* decoder, int thread_count) {
  const std::string message = "this FFmpeg cannot decode stream " + std::to_string(stream.index) + ", whose codec is " +
                              avcodec_get_name(stream.codecpar->codec_id);
  if (decoder == nullptr) decoder = avcodec_find_decoder(stream.codecpar->codec_id);
  if (decoder == nullptr) throw_error(message);
  CodecContext context(check_allocation(avcodec_alloc_context3(decoder)));
  check_result(avcodec_parameters_to_context(context.get(), stream.codecpar), message);
  context->pkt_timebase = stream.time_base;
  context->thread_count = thread_count;
  check_result(avcodec_open2(context.get(), decoder, nullptr), message);
  return context;
}

void IoContextDeleter::operator()(AVIOContext* context) const {
  av_free(context->buffer);
  avio_context_free(&context);
}

IoContext make_io_context(std::FILE* file, bool is_output, bool is_seekable) {
  constexpr int kBufferBytes = 1 << 16;
  auto* buffer = static_cast<uint8_t*>(check_allocation(av_malloc(kBufferBytes)));
  return IoContext(check_allocation(avio_alloc_context(buffer, kBufferBytes, is_output ? 1 : 0, file, read_bytes,
                                                       write_bytes, is_seekable ? seek_to_offset : nullptr)));
}

bool is_interlaced(const AVFrame& frame) {
#ifdef AV_FRAME_FLAG_INTERLACED
  return (frame.flags & AV_FRAME_FLAG_INTERLACED) != 0;
#else
  return frame.interlaced_frame != 0;
#endif
}

int64_t& get_duration(AVFrame& frame) {
#if LIBAVUTIL_VERSION_MAJOR >= 58
  return frame.duration;
#else
  return frame.pkt_duration;
#endif
}

const AVPixelFormat* get_pixel_formats(const AVCodec& encoder) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(61, 13, 100)
  const void* formats = nullptr;
  check_result(avcodec_get_supported_config(nullptr, &encoder, AV_CODEC_CONFIG_PIX_FORMAT, 0, &formats, nullptr),
               "cannot list the encoder's pixel formats");
  return static_cast<const AVPixelFormat*>(formats);
#else
  return encoder.pix_fmts;
#endif
}

std::span<const uint8_t> find_side_data(const AVStream& stream, AVPacketSideDataType type) {
#if OCTAVO_HAS_CODED_SIDE_DATA
  const AVPacketSideData* entry =
      av_packet_side_data_get(stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, type);
  if (entry == nullptr) return {};
  return {entry->data, entry->size};
#else
  size_t size = 0;
  const uint8_t* data = av_stream_get_side_data(&stream, type, &size);
  return {data, size};
#endif
}

void add_side_data(AVStream& stream, AVPacketSideDataType type, std::span<const uint8_t> data) {
  if (data.empty()) return;
#if OCTAVO_HAS_CODED_SIDE_DATA
  uint8_t* destination =
      check_allocation(av_packet_side_data_new(&stream.codecpar->coded_side_data, &stream.codecpar->nb_coded_side_data,
                                               type, data.size(), 0))
          ->data;
#else
  uint8_t* destination = check_allocation(av_stream_new_side_data(&stream, type, data.size()));
#endif
  std::ranges::copy(data, destination);
}

}  // namespace octavo::video
