#include "runtime/tools/video/writer.h"

#include <algorithm>
#include <string>

#include "runtime/tools/video/metadata.h"

namespace octavo::video {
namespace {

// In microseconds. Audio before time 0 primes the decoder, and any more than this is left over from a cut.
constexpr int64_t kMaxAudioPreroll = AV_TIME_BASE / 10;

bool is_cover(const AVStream& stream) { return (stream.disposition & AV_DISPOSITION_ATTACHED_PIC) != 0; }

// The muxers write timecode and chapter tracks from the tags and chapters.
bool is_regenerated(const AVStream& stream) {
  const AVCodecParameters& parameters = *stream.codecpar;
  return parameters.codec_type == AVMEDIA_TYPE_DATA &&
         (parameters.codec_tag == MKTAG('t', 'm', 'c', 'd') || parameters.codec_tag == MKTAG('t', 'e', 'x', 't') ||
          parameters.codec_id == AV_CODEC_ID_DVD_NAV);
}

}  // namespace

Writer::Writer(const tool::VideoFileJob& job, const Container& container, const Reader& reader, const Encoder& encoder,
               tool::FrameProcessor& processor)
    : job_(job),
      container_(container),
      error_message_("cannot write '" + job.output_name + "'"),
      io_(make_io_context(job.output, true, job.is_output_seekable)),
      tracks_(reader.container().nb_streams),
      video_index_(reader.video_stream().index) {
  AVFormatContext* muxer = nullptr;
  check_result(avformat_alloc_output_context2(&muxer, &container.muxer(), nullptr, nullptr), error_message_);
  muxer_.reset(muxer);
  muxer->pb = io_.get();
  const AVFormatContext& input = reader.container();
  for (const AVStream* source : std::span(input.streams, input.nb_streams)) {
    Track& track = tracks_[source->index];
    if (source->index == video_index_) {
      track.stream = &add_stream(*source);
      encoder.describe_stream(*track.stream);
      track.time_base = track.stream->time_base;
    } else if (!is_regenerated(*source) && !add_track(*source, track)) {
      const char* type = av_get_media_type_string(source->codecpar->codec_type);
      processor.print_warning("'" + job.output_name + "' omits stream " + std::to_string(source->index) + " (" +
                              (type != nullptr ? type : "unknown") + ", " +
                              avcodec_get_name(source->codecpar->codec_id) + "), which cannot be written to a ." +
                              job.output_extension + " file");
    }
  }
  copy_tags(job, input.metadata, &muxer->metadata);
  copy_chapters(job, input, *muxer);
  Dictionary options;
  container.set_muxer_options(job.is_output_seekable, options);
  check_result(avformat_write_header(muxer, options.get_address()), error_message_);
}

AVStream& Writer::add_stream(const AVStream& source) {
  AVStream& stream = *check_allocation(avformat_new_stream(muxer_.get(), nullptr));
  stream.disposition = source.disposition;
  copy_tags(job_, source.metadata, &stream.metadata);
  // A track's title distinguishes it in a player's menu.
  if (const AVDictionaryEntry* title = av_dict_get(source.metadata, "title", nullptr, 0);
      title != nullptr && container_.is_quicktime_family() && !job_.strips_metadata)
    check_result(av_dict_set(&stream.metadata, "handler_name", title->value, 0), error_message_);
  return stream;
}

bool Writer::add_track(const AVStream& source, Track& track) {
  const AVCodecParameters& parameters = *source.codecpar;
  const AVMediaType type = parameters.codec_type;
  if (is_cover(source) && container_.is_matroska()) {
    add_cover_attachment(source);
    return true;
  }
  // A broadcast may announce streams that it never sends.
  if (type == AVMEDIA_TYPE_AUDIO ? parameters.sample_rate == 0 : type == AVMEDIA_TYPE_VIDEO && parameters.width == 0)
    return false;
  // Data streams are specific to their container, and those of cameras record the location.
  const bool is_copied = type == AVMEDIA_TYPE_ATTACHMENT ? container_.is_matroska()
                         : is_cover(source)              ? container_.is_quicktime_family()
                                            : type != AVMEDIA_TYPE_DATA && container_.can_store(parameters.codec_id);
  if (is_copied) {
    AVStream& stream = add_stream(source);
    check_result(avcodec_parameters_copy(stream.codecpar, &parameters), error_message_);
    stream.codecpar->codec_tag = 0;
    stream.sample_aspect_ratio = source.sample_aspect_ratio;
    stream.time_base = track.time_base = source.time_base;
    track.stream = &stream;
    return true;
  }
  const AVCodecDescriptor* descriptor = avcodec_descriptor_get(parameters.codec_id);
  const bool is_text = descriptor != nullptr && (descriptor->props & AV_CODEC_PROP_TEXT_SUB) != 0;
  const char* encoder_name = type == AVMEDIA_TYPE_AUDIO ? container_.get_audio_encoder()
                             : is_text                  ? container_.get_text_subtitle_encoder()
                                                        : nullptr;
  if (encoder_name == nullptr || avcodec_find_decoder(parameters.codec_id) == nullptr) return false;
  track.transcoder = make_transcoder(source, encoder_name, (container_.muxer().flags & AVFMT_GLOBALHEADER) != 0);
  track.stream = &add_stream(source);
  check_result(avcodec_parameters_from_context(track.stream->codecpar, &track.transcoder->encoder()), error_message_);
  track.stream->time_base = track.time_base = track.transcoder->encoder().time_base;
  return true;
}

// FFmpeg reads an attached image as a video stream, and would write that as a second video track.
void Writer::add_cover_attachment(const AVStream& source) {
  AVStream& stream = add_stream(source);
  AVCodecParameters& parameters = *stream.codecpar;
  const AVPacket& image = source.attached_pic;
  stream.disposition = 0;
  parameters.codec_type = AVMEDIA_TYPE_ATTACHMENT;
  parameters.codec_id = source.codecpar->codec_id;
  parameters.extradata = static_cast<uint8_t*>(check_allocation(av_mallocz(image.size + AV_INPUT_BUFFER_PADDING_SIZE)));
  parameters.extradata_size = image.size;
  std::copy_n(image.data, image.size, parameters.extradata);
  const std::string name = std::string("cover.") +
                           (parameters.codec_id == AV_CODEC_ID_MJPEG ? "jpg" : avcodec_get_name(parameters.codec_id));
  check_result(av_dict_set(&stream.metadata, "filename", name.c_str(), AV_DICT_DONT_OVERWRITE), error_message_);
}

void Writer::write_video_packet(AVPacket& packet) { write_packet(tracks_[video_index_], packet); }

void Writer::copy_packet(AVPacket& packet) {
  if (packet.stream_index >= std::ssize(tracks_)) {
    has_late_stream_ = true;
    return;
  }
  Track& track = tracks_[packet.stream_index];
  if (track.stream == nullptr || packet.size == 0) return;
  if (!track.transcoder) return write_packet(track, packet);
  track.transcoder->convert_packet(&packet, [&](AVPacket& converted) { write_packet(track, converted); });
}

void Writer::write_packet(Track& track, AVPacket& packet) {
  const std::lock_guard lock(mutex_);
  if (packet.dts == AV_NOPTS_VALUE) packet.dts = packet.pts;
  if (packet.pts == AV_NOPTS_VALUE) packet.pts = packet.dts;
  // Only the QuickTime family has edit lists, which hide such audio.
  if (track.stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO && !container_.is_quicktime_family() &&
      av_compare_ts(packet.pts, track.time_base, -kMaxAudioPreroll, kMicroseconds) < 0) {
    return;
  }
  if (const int sample_count = container_.get_audio_offset(*track.stream->codecpar);
      sample_count != 0 && packet.pts != AV_NOPTS_VALUE)
    packet.pts = packet.dts =
        packet.pts + av_rescale_q(sample_count, {1, track.stream->codecpar->sample_rate}, track.time_base);
  av_packet_rescale_ts(&packet, track.time_base, track.stream->time_base);
  if (packet.dts != AV_NOPTS_VALUE && track.last_decode_timestamp != AV_NOPTS_VALUE) {
    const bool allows_equal_timestamps = (container_.muxer().flags & AVFMT_TS_NONSTRICT) != 0;
    packet.dts = std::max(packet.dts, track.last_decode_timestamp + (allows_equal_timestamps ? 0 : 1));
    packet.pts = std::max(packet.pts, packet.dts);
  }
  track.last_decode_timestamp = packet.dts;
  packet.stream_index = track.stream->index;
  check_result(av_interleaved_write_frame(muxer_.get(), &packet), error_message_);
}

void Writer::finish(tool::FrameProcessor& processor) {
  for (Track& track : tracks_) {
    if (track.transcoder)
      track.transcoder->convert_packet(nullptr, [&](AVPacket& converted) { write_packet(track, converted); });
  }
  check_result(av_write_trailer(muxer_.get()), error_message_);
  if (has_late_stream_) {
    processor.print_warning("'" + job_.output_name +
                            "' omits the streams that start long after the others; to keep them, first copy the input "
                            "to a .mkv file with FFmpeg and a higher -analyzeduration and -probesize");
  }
}

}  // namespace octavo::video
