#include "runtime/tools/video/transcoders.h"

extern "C" {
#include <libavutil/audio_fifo.h>
#include <libswresample/swresample.h>
}

#include <algorithm>
#include <string>
#include <utility>

namespace octavo::video {
namespace {

constexpr int64_t kBitRatePerChannel = 96000;
constexpr int kMaxSubtitleBytes = 1 << 16;

// Opus accepts only these layouts, and the other encoders accept them too.
constexpr uint64_t kChannelMasks[] = {AV_CH_LAYOUT_MONO,    AV_CH_LAYOUT_STEREO,       AV_CH_LAYOUT_SURROUND,
                                      AV_CH_LAYOUT_QUAD,    AV_CH_LAYOUT_5POINT0_BACK, AV_CH_LAYOUT_5POINT1_BACK,
                                      AV_CH_LAYOUT_6POINT1, AV_CH_LAYOUT_7POINT1};

class StreamTranscoder : public Transcoder {
 public:
  const AVCodecContext& encoder() const override { return *encoder_; }

 protected:
  StreamTranscoder(const AVStream& stream, const char* encoder_name, bool has_global_header)
      : error_message_("cannot convert stream " + std::to_string(stream.index) + " from " +
                       avcodec_get_name(stream.codecpar->codec_id) + " with " + encoder_name +
                       "; write a .mkv file, which stores most codecs as they are"),
        time_base_(stream.time_base),
        decoder_(open_decoder(stream)) {
    const AVCodec* codec = avcodec_find_encoder_by_name(encoder_name);
    check(codec != nullptr ? 0 : AVERROR_ENCODER_NOT_FOUND);
    encoder_.reset(check_allocation(avcodec_alloc_context3(codec)));
    if (has_global_header) encoder_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
  }
  int check(int result) const { return check_result(result, error_message_); }

  std::string error_message_;
  AVRational time_base_;  // of the input
  CodecContext decoder_;
  CodecContext encoder_;
};

class AudioTranscoder final : public StreamTranscoder {
 public:
  AudioTranscoder(const AVStream& stream, const char* encoder_name, bool has_global_header)
      : StreamTranscoder(stream, encoder_name, has_global_header) {
    const AVCodecID codec = encoder_->codec_id;
    const int channel_count = std::clamp<int>(decoder_->ch_layout.nb_channels, 1, std::size(kChannelMasks));
    const bool keeps_sample_rate =
        codec == AV_CODEC_ID_FLAC || (codec == AV_CODEC_ID_AAC && decoder_->sample_rate == 44100);
    check(av_channel_layout_from_mask(&encoder_->ch_layout, kChannelMasks[channel_count - 1]));
    encoder_->sample_rate = keeps_sample_rate ? decoder_->sample_rate : 48000;
    encoder_->sample_fmt = codec == AV_CODEC_ID_FLAC  ? AV_SAMPLE_FMT_S32
                           : codec == AV_CODEC_ID_AAC ? AV_SAMPLE_FMT_FLTP
                                                      : AV_SAMPLE_FMT_FLT;
    encoder_->time_base = {1, encoder_->sample_rate};
    encoder_->bit_rate = kBitRatePerChannel * channel_count;
    check(avcodec_open2(encoder_.get(), nullptr, nullptr));
    samples_.reset(check_allocation(av_audio_fifo_alloc(encoder_->sample_fmt, channel_count, encoder_->frame_size)));
  }

  // A packet that cannot be decoded leaves a gap, which is filled with silence.
  void convert_packet(AVPacket* packet, const PacketWriter& write_packet) override {
    if (avcodec_send_packet(decoder_.get(), packet) < 0 && packet != nullptr) return;
    for (const Frame frame = make_frame(); avcodec_receive_frame(decoder_.get(), frame.get()) >= 0;) {
      if (frame->ch_layout.order == AV_CHANNEL_ORDER_UNSPEC)
        av_channel_layout_default(&frame->ch_layout, frame->ch_layout.nb_channels);
      configure_resampler(*frame);
      synchronize(*frame);
      resample(frame.get());
      encode_samples(encoder_->frame_size, write_packet);
    }
    if (packet != nullptr) return;
    if (resampler_) resample(nullptr);
    encode_samples(1, write_packet);
    encode_frame(*encoder_, nullptr, write_packet);
  }

 private:
  Frame make_output_frame(int sample_count) const {
    Frame frame = make_frame();
    frame->format = encoder_->sample_fmt;
    frame->sample_rate = encoder_->sample_rate;
    frame->nb_samples = sample_count;
    check(av_channel_layout_copy(&frame->ch_layout, &encoder_->ch_layout));
    check(av_frame_get_buffer(frame.get(), 0));
    return frame;
  }

  // A broadcast may change its channels or its sample rate between programs.
  void configure_resampler(const AVFrame& frame) {
    if (resampler_ && frame.format == input_format_->format && frame.sample_rate == input_format_->sample_rate &&
        av_channel_layout_compare(&frame.ch_layout, &input_format_->ch_layout) == 0) {
      return;
    }
    if (resampler_) resample(nullptr);
    input_format_.reset(check_allocation(av_frame_clone(&frame)));
    resampler_.reset(check_allocation(swr_alloc()));
    check(swr_config_frame(resampler_.get(), make_output_frame(1).get(), &frame));
    check(swr_init(resampler_.get()));
  }

  // The encoder gets consecutive samples, so a gap in the timestamps needs silence, and an overlap drops samples.
  void synchronize(const AVFrame& frame) {
    if (frame.best_effort_timestamp == AV_NOPTS_VALUE) return;
    const int64_t time = av_rescale_q(frame.best_effort_timestamp, time_base_, encoder_->time_base);
    if (next_timestamp_ == AV_NOPTS_VALUE) next_timestamp_ = time;
    const int64_t gap = time - next_timestamp_ - av_audio_fifo_size(samples_.get()) -
                        swr_get_delay(resampler_.get(), encoder_->sample_rate);
    const int64_t tolerance = encoder_->sample_rate / 50;
    const int64_t max_silence = int64_t{10} * encoder_->sample_rate;
    if (gap > max_silence) {
      next_timestamp_ += gap;
    } else if (gap > tolerance) {
      const Frame silence = make_output_frame(static_cast<int>(gap));
      av_samples_set_silence(silence->extended_data, 0, silence->nb_samples, encoder_->ch_layout.nb_channels,
                             encoder_->sample_fmt);
      append_samples(*silence);
    } else if (gap < -tolerance) {
      check(av_audio_fifo_drain(samples_.get(),
                                static_cast<int>(std::min<int64_t>(-gap, av_audio_fifo_size(samples_.get())))));
    }
  }

  // A null `frame` flushes the resampler.
  void resample(const AVFrame* frame) {
    const int max_count = check(swr_get_out_samples(resampler_.get(), frame != nullptr ? frame->nb_samples : 0));
    const Frame converted = make_output_frame(std::max(max_count, 1));
    check(swr_convert_frame(resampler_.get(), converted.get(), frame));
    append_samples(*converted);
  }

  void append_samples(const AVFrame& frame) {
    check(av_audio_fifo_write(samples_.get(), reinterpret_cast<void**>(frame.extended_data), frame.nb_samples));
  }

  void encode_samples(int min_sample_count, const PacketWriter& write_packet) {
    if (next_timestamp_ == AV_NOPTS_VALUE) next_timestamp_ = 0;
    while (av_audio_fifo_size(samples_.get()) >= min_sample_count) {
      const Frame frame = make_output_frame(std::min(av_audio_fifo_size(samples_.get()), encoder_->frame_size));
      check(av_audio_fifo_read(samples_.get(), reinterpret_cast<void**>(frame->extended_data), frame->nb_samples));
      frame->pts = std::exchange(next_timestamp_, next_timestamp_ + frame->nb_samples);
      encode_frame(*encoder_, frame.get(), write_packet);
    }
  }

  std::unique_ptr<SwrContext, FreeByAddress<swr_free>> resampler_;
  Frame input_format_;  // the frame that resampler_ was configured for
  std::unique_ptr<AVAudioFifo, FreeByPointer<av_audio_fifo_free>> samples_;
  int64_t next_timestamp_ = AV_NOPTS_VALUE;  // of the first of samples_
};

class SubtitleTranscoder final : public StreamTranscoder {
 public:
  SubtitleTranscoder(const AVStream& stream, const char* encoder_name, bool has_global_header)
      : StreamTranscoder(stream, encoder_name, has_global_header) {
    encoder_->time_base = time_base_;
    const int header_size = decoder_->subtitle_header_size;
    encoder_->subtitle_header = static_cast<uint8_t*>(check_allocation(av_mallocz(header_size + 1)));
    encoder_->subtitle_header_size = header_size;
    std::copy_n(decoder_->subtitle_header, header_size, encoder_->subtitle_header);
    check(avcodec_open2(encoder_.get(), nullptr, nullptr));
  }

  void convert_packet(AVPacket* packet, const PacketWriter& write_packet) override {
    if (packet == nullptr) return;
    AVSubtitle subtitle{};
    int has_subtitle = 0;
    check(avcodec_decode_subtitle2(decoder_.get(), &subtitle, &has_subtitle, packet));
    const std::unique_ptr<AVSubtitle, FreeByPointer<avsubtitle_free>> owner(&subtitle);
    if (has_subtitle == 0 || subtitle.num_rects == 0) return;
    const Packet converted = make_packet();
    check(av_new_packet(converted.get(), kMaxSubtitleBytes + 2 * packet->size));
    av_shrink_packet(converted.get(),
                     check(avcodec_encode_subtitle(encoder_.get(), converted->data, converted->size, &subtitle)));
    converted->pts = converted->dts = packet->pts;
    converted->duration = packet->duration;
    converted->flags = AV_PKT_FLAG_KEY;
    write_packet(*converted);
  }
};

}  // namespace

std::unique_ptr<Transcoder> make_transcoder(const AVStream& stream, const char* encoder_name, bool has_global_header) {
  if (stream.codecpar->codec_type == AVMEDIA_TYPE_AUDIO)
    return std::make_unique<AudioTranscoder>(stream, encoder_name, has_global_header);
  return std::make_unique<SubtitleTranscoder>(stream, encoder_name, has_global_header);
}

}  // namespace octavo::video
