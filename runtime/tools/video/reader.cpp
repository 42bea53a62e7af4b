#include "runtime/tools/video/reader.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "runtime/tools/common/system.h"

namespace octavo::video {
namespace {

// In microseconds. A later start, or a longer gap between two packets, is a jump of the clock instead of a delay.
constexpr int64_t kMaxTimestampGap = int64_t{10} * AV_TIME_BASE;
constexpr int64_t kMaxTimestampOverlap = AV_TIME_BASE / 10;

int deny_file_access(AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) { return AVERROR(EPERM); }

}  // namespace

Reader::Reader(const tool::VideoFileJob& job, bool resets_clock)
    : job_(job), io_(make_io_context(job.input, false, io::get_file_offset(job.input) == 0)) {
  open_container();
  open_video_stream();
  has_discontinuities_ = (container_->iformat->flags & AVFMT_TS_DISCONT) != 0;
  if (container_->start_time != AV_NOPTS_VALUE) start_time_ = container_->start_time;
  if (resets_clock && has_discontinuities_ && (start_time_ < 0 || start_time_ > kMaxTimestampGap))
    timestamp_shift_ = -std::exchange(start_time_, 0);
  duration_ = container_->duration;
}

void Reader::open_container() {
  AVFormatContext* container = check_allocation(avformat_alloc_context());
  container->pb = io_.get();
  // A playlist or a reference movie must not open other files or URLs. Nested demuxers inherit only the whitelist.
  container->io_open = deny_file_access;
  Dictionary options;
  options.set("protocol_whitelist", "none");
  // The streams of a disc or a broadcast are found only when their first packet arrives.
  options.set("analyzeduration", "20000000");
  options.set("probesize", "32000000");
  if (const int result = avformat_open_input(&container, "", nullptr, options.get_address()); result < 0) {
    throw_error("it is not a PNG, JPEG, TIFF, WebP, Y4M or .npy file, and FFmpeg cannot open it as a video (" +
                describe_error(result) + "); pass an intact video file, not a playlist");
  }
  container_.reset(container);
  if (std::string_view(container->iformat->name).ends_with("_pipe"))
    throw_error("it is an image, but not a PNG, JPEG, TIFF or WebP file; convert it to one");
  container_->opaque = &demuxer_error_;
  check_result(avformat_find_stream_info(container, nullptr), "cannot read its streams; the file is damaged");
}

void Reader::open_video_stream() {
  const auto is_default = [](const AVStream& stream) { return (stream.disposition & AV_DISPOSITION_DEFAULT) != 0; };
  for (AVStream* stream : std::span(container_->streams, container_->nb_streams)) {
    const bool is_video =
        stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO && (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) == 0;
    if (is_video && (video_stream_ == nullptr || (is_default(*stream) && !is_default(*video_stream_))))
      video_stream_ = stream;
  }
  if (video_stream_ == nullptr) throw_error("it has no video stream; pass a video file");
  // FFmpeg's own VP8 and VP9 decoders ignore alpha.
  const AVCodec* decoder = nullptr;
  if (av_dict_get(video_stream_->metadata, "alpha_mode", nullptr, 0) != nullptr) {
    if (video_stream_->codecpar->codec_id == AV_CODEC_ID_VP8) decoder = avcodec_find_decoder_by_name("libvpx");
    if (video_stream_->codecpar->codec_id == AV_CODEC_ID_VP9) decoder = avcodec_find_decoder_by_name("libvpx-vp9");
  }
  decoder_ = open_decoder(*video_stream_, decoder, job_.thread_count);
  frame_rate_ = av_guess_frame_rate(container_.get(), video_stream_, nullptr);
  if (frame_rate_.num <= 0 || frame_rate_.den <= 0) frame_rate_ = {25, 1};
}

Frame Reader::read_frame(const PacketHandler& handle_packet) {
  Frame frame = make_frame();
  while (true) {
    const int result = avcodec_receive_frame(decoder_.get(), frame.get());
    if (result >= 0) break;
    if (result == AVERROR_EOF) {
      if (frame_count_ == 0) throw_error("its video stream has no frame that can be decoded");
      return nullptr;
    }
    result == AVERROR(EAGAIN) ? feed_decoder(handle_packet) : report_damage(describe_error(result));
  }
  finalize_frame(*frame);
  return frame;
}

void Reader::feed_decoder(const PacketHandler& handle_packet) {
  Packet packet = make_packet();
  const int result = av_read_frame(container_.get(), packet.get());
  if (result == AVERROR(EAGAIN)) return;
  check_result(io_->error, "cannot read the file");
  // Most demuxers only log that a file is truncated, and that of Y4M drops an incomplete frame silently.
  if (!demuxer_error_.empty() && !has_discontinuities_) report_damage(std::exchange(demuxer_error_, ""));
  if (result == AVERROR_EOF && std::string_view(container_->iformat->name) == "yuv4mpegpipe" &&
      avio_tell(io_.get()) > last_packet_end_) {
    report_damage("the last frame is incomplete");
  }
  if (result < 0) {
    if (result != AVERROR_EOF) report_damage(describe_error(result));
    return decode_packet(nullptr);
  }
  if ((packet->flags & AV_PKT_FLAG_CORRUPT) != 0 && !has_discontinuities_) report_damage("a packet is incomplete");
  last_packet_end_ = avio_tell(io_.get());
  shift_timestamps(*packet);
  if (packet->stream_index != video_stream_->index) return handle_packet(std::move(packet));
  // An empty packet would end the stream.
  if (packet->size > 0) decode_packet(packet.get());
}

void Reader::decode_packet(const AVPacket* packet) {
  const int result = avcodec_send_packet(decoder_.get(), packet);
  if (result < 0) report_damage(describe_error(result));
}

// Where the clock jumps, as between joined recordings, shifts all streams alike so that they continue in sync.
void Reader::shift_timestamps(AVPacket& packet) {
  const AVStream& stream = *container_->streams[packet.stream_index];
  const AVMediaType type = stream.codecpar->codec_type;
  if (has_discontinuities_ && packet.dts != AV_NOPTS_VALUE &&
      (type == AVMEDIA_TYPE_VIDEO || type == AVMEDIA_TYPE_AUDIO)) {
    next_decode_times_.resize(container_->nb_streams, AV_NOPTS_VALUE);
    int64_t& expected_time = next_decode_times_[packet.stream_index];
    const int64_t time = av_rescale_q(packet.dts, stream.time_base, kMicroseconds);
    const int64_t gap = expected_time != AV_NOPTS_VALUE ? time + timestamp_shift_ - expected_time : 0;
    const int64_t duration = av_rescale_q(packet.duration, stream.time_base, kMicroseconds);
    if (gap > kMaxTimestampGap || gap + duration < -kMaxTimestampOverlap) timestamp_shift_ -= gap;
    expected_time = time + timestamp_shift_ + duration;
  }
  const int64_t shift = av_rescale_q(timestamp_shift_, kMicroseconds, stream.time_base);
  if (packet.pts != AV_NOPTS_VALUE) packet.pts += shift;
  if (packet.dts != AV_NOPTS_VALUE) packet.dts += shift;
}

void Reader::finalize_frame(AVFrame& frame) {
  if (frame.decode_error_flags != 0 || (frame.flags & AV_FRAME_FLAG_CORRUPT) != 0) report_damage("a frame is corrupt");
  // MPEG-2 streams state a field order even if all their frames are progressive, as those of a film on DVD are.
  const AVCodecParameters& parameters = *video_stream_->codecpar;
  const bool has_field_order = parameters.field_order != AV_FIELD_UNKNOWN &&
                               parameters.field_order != AV_FIELD_PROGRESSIVE &&
                               parameters.codec_id != AV_CODEC_ID_MPEG2VIDEO;
  if ((has_field_order || is_interlaced(frame)) && !job_.options.assumes_progressive) {
    throw_error("frame " + std::to_string(frame_count_ + 1) +
                " is interlaced, and a network would mix its fields. Deinterlace the video first: ffmpeg -i INPUT -map "
                "0 -c copy -vf bwdif -c:v ffv1 progressive.mkv. If it is only tagged as interlaced, pass "
                "--assume-progressive");
  }
  frame.pts =
      frame.best_effort_timestamp != AV_NOPTS_VALUE ? frame.best_effort_timestamp : last_timestamp_ + last_duration_;
  if (frame_count_ > 0) frame.pts = std::max(frame.pts, last_timestamp_ + 1);
  int64_t& duration = get_duration(frame);
  if (duration <= 0) duration = std::max<int64_t>(av_rescale_q(1, av_inv_q(frame_rate_), video_stream_->time_base), 1);
  frame.sample_aspect_ratio = av_guess_sample_aspect_ratio(container_.get(), video_stream_, &frame);
  // Some decoders reset the tags that only the container has.
  if (frame.colorspace == AVCOL_SPC_UNSPECIFIED) frame.colorspace = parameters.color_space;
  if (frame.color_range == AVCOL_RANGE_UNSPECIFIED) frame.color_range = parameters.color_range;
  if (frame.color_primaries == AVCOL_PRI_UNSPECIFIED) frame.color_primaries = parameters.color_primaries;
  if (frame.color_trc == AVCOL_TRC_UNSPECIFIED) frame.color_trc = parameters.color_trc;
  if (frame.chroma_location == AVCHROMA_LOC_UNSPECIFIED) frame.chroma_location = parameters.chroma_location;
  last_timestamp_ = frame.pts;
  last_duration_ = duration;
  ++frame_count_;
}

// A recording of a broadcast normally starts and ends within a frame.
void Reader::report_damage(const std::string& cause) {
  if (job_.options.allows_damage || (has_discontinuities_ && (frame_count_ == 0 || io_->eof_reached != 0))) return;
  throw_error("it is truncated or damaged after frame " + std::to_string(frame_count_) + " (" + cause +
              "); get an intact copy, or pass --allow-damaged to process what can be decoded");
}

float Reader::get_progress(AVFrame& frame) const {
  if (duration_ <= 0) return -1;
  const int64_t end_time = av_rescale_q(frame.pts + get_duration(frame), video_stream_->time_base, kMicroseconds);
  return std::clamp(static_cast<float>(end_time - start_time_) / static_cast<float>(duration_), 0.F, 1.F);
}

}  // namespace octavo::video
