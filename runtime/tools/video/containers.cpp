#include "runtime/tools/video/containers.h"

#include <algorithm>
#include <initializer_list>

namespace octavo::video {

Container::Container(const std::string& extension) : is_blu_ray_(extension == "m2ts" || extension == "mts") {
  const struct {
    const char* extension;
    const char* muxer_name;
    Kind kind;
  } formats[] = {{"mkv", "matroska", Kind::kMatroska},
                 {"webm", "webm", Kind::kWebm},
                 {"mp4", "mp4", Kind::kMp4},
                 {"m4v", "mp4", Kind::kMp4},
                 {"mov", "mov", Kind::kMov},
                 {"ts", "mpegts", Kind::kTransportStream},
                 {"m2ts", "mpegts", Kind::kTransportStream},
                 {"mts", "mpegts", Kind::kTransportStream},
                 {"y4m", "yuv4mpegpipe", Kind::kY4m}};
  for (const auto& format : formats) {
    if (extension != format.extension) continue;
    kind_ = format.kind;
    muxer_ = av_guess_format(format.muxer_name, nullptr, nullptr);
  }
  if (muxer_ == nullptr) throw_error("cannot write a ." + extension + " file; use .mkv, .mp4, .mov, .webm or .ts");
}

// FFmpeg does not know what MPEG-TS can store, and accepts audio codecs for MP4 and MOV that players reject.
bool Container::can_store(AVCodecID codec) const {
  const auto is_any_of = [codec](std::initializer_list<AVCodecID> codecs) {
    return std::ranges::find(codecs, codec) != codecs.end();
  };
  const bool is_common_audio = is_any_of({AV_CODEC_ID_AAC, AV_CODEC_ID_AC3, AV_CODEC_ID_EAC3, AV_CODEC_ID_MP3});
  if (is_y4m()) return codec == AV_CODEC_ID_WRAPPED_AVFRAME;
  if (is_transport_stream()) {
    return is_common_audio || (is_blu_ray_ && is_any_of({AV_CODEC_ID_HDMV_PGS_SUBTITLE, AV_CODEC_ID_PCM_BLURAY})) ||
           is_any_of({AV_CODEC_ID_H264, AV_CODEC_ID_HEVC, AV_CODEC_ID_MPEG2VIDEO, AV_CODEC_ID_MPEG4, AV_CODEC_ID_MP2,
                      AV_CODEC_ID_AAC_LATM, AV_CODEC_ID_DTS, AV_CODEC_ID_TRUEHD}) ||
           (!is_blu_ray_ && is_any_of({AV_CODEC_ID_OPUS, AV_CODEC_ID_DVB_SUBTITLE, AV_CODEC_ID_DVB_TELETEXT}));
  }
  if (is_quicktime_family() && avcodec_get_type(codec) == AVMEDIA_TYPE_AUDIO) {
    return is_common_audio || codec == AV_CODEC_ID_ALAC ||
           (kind_ == Kind::kMp4 ? is_any_of({AV_CODEC_ID_OPUS, AV_CODEC_ID_DTS})
                                : is_any_of({AV_CODEC_ID_PCM_S16LE, AV_CODEC_ID_PCM_S16BE, AV_CODEC_ID_PCM_S24LE,
                                             AV_CODEC_ID_PCM_S24BE, AV_CODEC_ID_PCM_S32LE, AV_CODEC_ID_PCM_F32LE}));
  }
  if (is_quicktime_family() && codec == AV_CODEC_ID_MOV_TEXT) return true;
  return avformat_query_codec(muxer_, codec, FF_COMPLIANCE_NORMAL) == 1;
}

bool Container::can_store_rotation() const {
  constexpr bool kMatroskaStoresRotation = LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 16, 100);
  return is_quicktime_family() || (is_matroska() && kMatroskaStoresRotation);
}

// Matroska's timestamps include Opus's codec delay, which FFmpeg 5 subtracts when it reads but does not add when it
// writes.
int Container::get_audio_offset(const AVCodecParameters& parameters) const {
  constexpr bool kMuxerAddsDelay = LIBAVFORMAT_VERSION_MAJOR >= 60;
  const bool has_delay = (is_matroska() || is_webm()) && parameters.codec_id == AV_CODEC_ID_OPUS;
  return has_delay && !kMuxerAddsDelay ? parameters.initial_padding : 0;
}

const char* Container::get_audio_encoder() const {
  return is_y4m() ? nullptr : is_matroska() ? "flac" : is_webm() ? "libopus" : "aac";
}

const char* Container::get_text_subtitle_encoder() const {
  return is_matroska() ? "ass" : is_webm() ? "webvtt" : is_quicktime_family() ? "mov_text" : nullptr;
}

void Container::set_muxer_options(bool is_seekable, Dictionary& options) const {
  // By default these muxers shift all timestamps: one past the audio encoder's delay, the other by its own buffering.
  if (is_matroska() || is_webm()) options.set("avoid_negative_ts", "disabled");
  if (is_transport_stream()) options.set("mpegts_copyts", "1");
  if (is_transport_stream()) options.set("mpegts_m2ts_mode", is_blu_ray_ ? "1" : "0");
  if (is_quicktime_family() && !is_seekable) options.set("movflags", "frag_keyframe+delay_moov");
  if (is_y4m()) options.set("strict", "unofficial");
}

}  // namespace octavo::video
