#include "runtime/tools/video/encoder.h"

extern "C" {
#include <libavutil/mastering_display_metadata.h>
}

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

namespace octavo::video {
namespace {

struct EncoderDefaults {
  const char* name;
  const char* quality;  // unless the user chooses a rate control
  const char* options;
};

// In order of preference. The qualities are high, since an ordinary one would remove the detail that the model adds.
constexpr EncoderDefaults kEncoderDefaults[] = {{"libx264", "crf=16", ""},
                                                {"libx265", "crf=18", ""},
                                                {"libvpx-vp9", "crf=20:b=0", "row-mt=1:cpu-used=3"},
                                                {"libsvtav1", "crf=22", ""},
                                                {"libaom-av1", "crf=20:b=0", "row-mt=1:cpu-used=5"},
                                                {"ffv1", "", "level=3"}};
constexpr const char* kRateControlOptions[] = {"b", "crf", "global_quality", "lossless", "qp"};

// A stream may have these, or else each frame does.
constexpr std::pair<AVPacketSideDataType, AVFrameSideDataType> kStreamSideData[] = {
    {AV_PKT_DATA_MASTERING_DISPLAY_METADATA, AV_FRAME_DATA_MASTERING_DISPLAY_METADATA},
    {AV_PKT_DATA_CONTENT_LIGHT_LEVEL, AV_FRAME_DATA_CONTENT_LIGHT_LEVEL},
    {AV_PKT_DATA_DISPLAYMATRIX, AV_FRAME_DATA_DISPLAYMATRIX},
    {AV_PKT_DATA_ICC_PROFILE, AV_FRAME_DATA_ICC_PROFILE},
    {AV_PKT_DATA_SPHERICAL, AV_FRAME_DATA_SPHERICAL},
    {AV_PKT_DATA_STEREO3D, AV_FRAME_DATA_STEREO3D}};

const AVCodec& find_encoder(const tool::VideoFileJob& job, const Container& container, const AVFrame& preferred) {
  if (const std::string& name = job.options.encoder_name; !name.empty()) {
    const AVCodec* codec = avcodec_find_encoder_by_name(name.c_str());
    const AVCodecDescriptor* descriptor = avcodec_descriptor_get_by_name(name.c_str());
    if (codec == nullptr && descriptor != nullptr) codec = avcodec_find_encoder(descriptor->id);
    if (codec == nullptr || codec->type != AVMEDIA_TYPE_VIDEO)
      throw_error("this FFmpeg has no video encoder '" + name +
                  "'; 'ffmpeg -encoders' lists the values of --video-codec");
    if (container.can_store(codec->id)) return *codec;
    throw_error("a ." + job.output_extension + " file cannot store " + avcodec_get_name(codec->id) +
                "; choose another --video-codec, or write a .mkv file");
  }
  if (container.is_y4m()) return *check_allocation(avcodec_find_encoder(AV_CODEC_ID_WRAPPED_AVFRAME));
  const auto find_usable = [&](const char* name) {
    const AVCodec* codec = avcodec_find_encoder_by_name(name);
    return codec != nullptr && container.can_store(codec->id) ? codec : nullptr;
  };
  // Few devices decode H.264 with more than 8 bits.
  if (const AVCodec* codec = find_usable("libx265"); codec != nullptr && get_bit_depth(preferred.format) > 8)
    return *codec;
  for (const EncoderDefaults& defaults : kEncoderDefaults) {
    if (const AVCodec* codec = find_usable(defaults.name)) return *codec;
  }
  throw_error("this FFmpeg has none of the default encoders for a ." + job.output_extension +
              " file; pass --video-codec");
}

// Returns the HDR metadata in the syntax of x264's and x265's parameters, which write it into the bitstream.
std::string format_hdr_parameters(const AVFrame& frame, bool is_x265) {
  std::string text;
  const auto format_pair = [](const char* label, AVRational first, AVRational second, double unit) {
    return label + ("(" + std::to_string(std::llround(av_q2d(first) * unit))) + "," +
           std::to_string(std::llround(av_q2d(second) * unit)) + ")";
  };
  if (const AVFrameSideData* entry = av_frame_get_side_data(&frame, AV_FRAME_DATA_MASTERING_DISPLAY_METADATA)) {
    const auto& display = *reinterpret_cast<const AVMasteringDisplayMetadata*>(entry->data);
    const auto format_color = [&](const char* label, const AVRational* xy) {
      return format_pair(label, xy[0], xy[1], 50000);
    };
    if (display.has_primaries != 0 && display.has_luminance != 0) {
      text += (is_x265 ? ":master-display=" : ":mastering-display=") + format_color("G", display.display_primaries[1]) +
              format_color("B", display.display_primaries[2]) + format_color("R", display.display_primaries[0]) +
              format_color("WP", display.white_point) +
              format_pair("L", display.max_luminance, display.min_luminance, 10000);
    }
  }
  if (const AVFrameSideData* entry = av_frame_get_side_data(&frame, AV_FRAME_DATA_CONTENT_LIGHT_LEVEL)) {
    const auto& light = *reinterpret_cast<const AVContentLightMetadata*>(entry->data);
    text += (is_x265 ? ":max-cll=" : ":cll=") + std::to_string(light.MaxCLL) + "," + std::to_string(light.MaxFALL);
  }
  return text;
}

void parse_options(const std::string& text, int flags, Dictionary& options) {
  check_result(av_dict_parse_string(options.get_address(), text.c_str(), "=", ":", flags),
               "cannot parse --video-options '" + text + "'; use KEY=VALUE:KEY=VALUE");
}

}  // namespace

Encoder::Encoder(const tool::VideoFileJob& job, const Container& container, const Reader& reader,
                 const AVFrame& preferred)
    : job_(job), container_(container), reader_(reader), codec_(find_encoder(job, container, preferred)) {
  const Frame tagged = make_prototype(preferred);
  for (const auto& [stream_type, frame_type] : kStreamSideData) {
    const std::span<const uint8_t> data = find_side_data(reader.video_stream(), stream_type);
    if (data.empty()) continue;
    av_frame_remove_side_data(tagged.get(), frame_type);
    std::ranges::copy(data, check_allocation(av_frame_new_side_data(tagged.get(), frame_type, data.size()))->data);
  }
  if (!container.can_store_rotation()) av_frame_remove_side_data(tagged.get(), AV_FRAME_DATA_DISPLAYMATRIX);

  prototype_ = make_prototype(*tagged);
  const AVPixelFormat pixel_format = choose_pixel_format(preferred.format);
  int result = open_codec(*tagged, pixel_format);
  // H.264 and HEVC cannot subsample the chroma of an odd size.
  if (result < 0 && is_subsampled(pixel_format) && (preferred.width | preferred.height) % 2 != 0) {
    describe_error(result);
    result = open_codec(*tagged, choose_pixel_format(find_planar_format(pixel_format, OCTAVO_YUV444)));
  }
  check_result(result, std::string("the encoder ") + codec_.name + " rejects " + std::to_string(preferred.width) + "x" +
                           std::to_string(preferred.height) + " " + get_descriptor(pixel_format).name +
                           " video with these options; change --video-codec or --video-options");
}

void Encoder::collect_options(Dictionary& options) const {
  for (const std::string& text : job_.options.encoder_options) parse_options(text, 0, options);
  const std::string_view name = codec_.name;
  const bool has_rate_control =
      std::ranges::any_of(kRateControlOptions, [&](const char* key) { return options.find(key) != nullptr; });
  if (const auto* defaults = std::ranges::find(kEncoderDefaults, name, &EncoderDefaults::name);
      defaults != std::end(kEncoderDefaults)) {
    parse_options(defaults->options, AV_DICT_DONT_OVERWRITE, options);
    if (!has_rate_control) parse_options(defaults->quality, 0, options);
  } else if (!has_rate_control && (codec_.id == AV_CODEC_ID_MPEG2VIDEO || codec_.id == AV_CODEC_ID_MPEG4 ||
                                   codec_.id == AV_CODEC_ID_MJPEG)) {
    // FFmpeg's default of 200 kbit/s would ruin any large video.
    parse_options("qmax=3", AV_DICT_DONT_OVERWRITE, options);
  }
  if (name != "libx264" && name != "libx265") return;
  // x265 prints by itself. The user's parameters come last, and so take precedence.
  const bool is_x265 = name == "libx265";
  const char* key = is_x265 ? "x265-params" : "x264-params";
  std::string parameters = (is_x265 ? ":log-level=none" : "") + format_hdr_parameters(*prototype_, is_x265);
  if (const char* user_parameters = options.find(key)) parameters.append(":").append(user_parameters);
  if (!parameters.empty()) options.set(key, parameters.c_str() + 1);
}

AVPixelFormat Encoder::choose_pixel_format(int preferred_format) const {
  Dictionary options;
  collect_options(options);
  if (const char* name = options.find("pix_fmt")) {
    const AVPixelFormat format = av_get_pix_fmt(name);
    if (format == AV_PIX_FMT_NONE)
      throw_error(std::string("there is no pixel format '") + name + "'; 'ffmpeg -pix_fmts' lists them");
    return format;
  }
  if (container_.is_y4m()) return find_planar_format(preferred_format);
  const auto format = static_cast<AVPixelFormat>(preferred_format);
  const AVPixelFormat* formats = get_pixel_formats(codec_);
  if (formats == nullptr) return format;
  const AVPixelFormat closest =
      avcodec_find_best_pix_fmt_of_list(formats, format, has_alpha_component(format), nullptr);
  // Few players decode VP9 or HEVC as RGB.
  const bool is_delivery_codec = job_.options.encoder_name.empty() && codec_.id != AV_CODEC_ID_FFV1;
  return is_delivery_codec && is_rgb(closest) ? find_planar_format(closest) : closest;
}

int Encoder::open_codec(const AVFrame& preferred, AVPixelFormat pixel_format) {
  prototype_ = make_prototype(preferred);
  AVFrame& frame = *prototype_;
  frame.format = pixel_format;
  if (is_rgb(pixel_format)) frame.colorspace = AVCOL_SPC_RGB;
  const bool is_jpeg = codec_.id == AV_CODEC_ID_MJPEG;
  if (is_jpeg) frame.colorspace = AVCOL_SPC_BT470BG;
  if (is_jpeg || is_rgb(pixel_format) || is_jpeg_format(pixel_format)) frame.color_range = AVCOL_RANGE_JPEG;

  context_.reset(check_allocation(avcodec_alloc_context3(&codec_)));
  AVCodecContext& context = *context_;
  context.width = frame.width;
  context.height = frame.height;
  context.pix_fmt = pixel_format;
  context.sample_aspect_ratio = frame.sample_aspect_ratio;
  context.colorspace = frame.colorspace;
  context.color_range = frame.color_range;
  context.color_primaries = frame.color_primaries;
  context.color_trc = frame.color_trc;
  context.chroma_sample_location = frame.chroma_location;
  context.field_order = AV_FIELD_PROGRESSIVE;
  context.thread_count = job_.thread_count;
  context.framerate = reader_.frame_rate();
  // These formats have a constant frame rate, or too few bits for a container's time base.
  const bool counts_frames =
      container_.is_y4m() || codec_.id == AV_CODEC_ID_MPEG2VIDEO || codec_.id == AV_CODEC_ID_MPEG4;
  context.time_base = counts_frames ? av_inv_q(context.framerate) : reader_.video_stream().time_base;
  if ((container_.muxer().flags & AVFMT_GLOBALHEADER) != 0) context.flags |= AV_CODEC_FLAG_GLOBAL_HEADER;

  Dictionary options;
  collect_options(options);
  options.set("pix_fmt", nullptr);
  const int result = avcodec_open2(&context, &codec_, options.get_address());
  const AVDictionaryEntry* unused = av_dict_get(*options.get_address(), "", nullptr, AV_DICT_IGNORE_SUFFIX);
  if (result >= 0 && unused != nullptr) {
    throw_error(std::string("the encoder ") + codec_.name + " has no option '" + unused->key +
                "'; 'ffmpeg -h encoder=" + codec_.name + "' lists its options");
  }
  return result;
}

std::string Encoder::format_description() const {
  return std::string(codec_.name) + ", " + get_descriptor(prototype_->format).name +
         (prototype_->color_range == AVCOL_RANGE_JPEG ? ", full range, " : ", limited range, ") +
         av_color_space_name(prototype_->colorspace);
}

void Encoder::describe_stream(AVStream& stream) const {
  check_result(avcodec_parameters_from_context(stream.codecpar, context_.get()), "cannot describe the video stream");
  stream.time_base = context_->time_base;
  stream.avg_frame_rate = context_->framerate;
  stream.sample_aspect_ratio = context_->sample_aspect_ratio;
  // Apple's players reject FFmpeg's default tag for HEVC.
  if (container_.is_quicktime_family() && codec_.id == AV_CODEC_ID_HEVC)
    stream.codecpar->codec_tag = MKTAG('h', 'v', 'c', '1');
  for (const auto& [stream_type, frame_type] : kStreamSideData) {
    if (const AVFrameSideData* entry = av_frame_get_side_data(prototype_.get(), frame_type))
      add_side_data(stream, stream_type, {entry->data, entry->size});
  }
}

void Encoder::encode(Frame frame, const std::function<void(AVPacket&)>& write_packet) {
  if (frame) {
    const AVRational input_time_base = reader_.video_stream().time_base;
    const Frame prototype = make_prototype(*frame);
    prototype->format = prototype_->format;
    prototype->colorspace = prototype_->colorspace;
    prototype->color_range = prototype_->color_range;
    frame = converter_.convert_frame(std::move(frame), *prototype);
    frame->pts = last_timestamp_ =
        std::max(av_rescale_q(frame->pts, input_time_base, context_->time_base), last_timestamp_ + 1);
    durations_[frame->pts] = get_duration(*frame) =
        av_rescale_q(get_duration(*frame), input_time_base, context_->time_base);
  }
  encode_frame(*context_, frame.get(), [&](AVPacket& packet) {
    if (const auto entry = durations_.extract(packet.pts)) packet.duration = entry.mapped();
    write_packet(packet);
  });
}

}  // namespace octavo::video
