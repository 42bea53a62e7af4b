// A VapourSynth plug-in: core.octavo.Model(clip, "model.octavo"). It uses only the public API, and shows how to embed
// Octavo in a host that has its own threads: one shared Model, and one Context for each frame in flight.
#include <VSConstants4.h>
#include <VapourSynth4.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "octavo/octavo.hpp"
#ifdef OCTAVO_PLUGIN_USES_ONEDNN
#include "octavo/onednn.h"
#endif

namespace {

int64_t get_integer(const VSAPI& api, const VSMap* map, const char* key, int64_t default_value) {
  int error = 0;
  const int64_t value = api.mapGetInt(map, key, 0, &error);
  return error == 0 ? value : default_value;
}

int32_t get_int32(const VSAPI& api, const VSMap* map, const char* key, int32_t default_value) {
  return static_cast<int32_t>(std::clamp<int64_t>(get_integer(api, map, key, default_value), INT32_MIN, INT32_MAX));
}

// Without the property, VapourSynth's own filters take RGB as full range and everything else as limited.
bool is_full_range(const VSAPI& api, const VSFrame* frame) {
  const bool is_rgb = api.getVideoFrameFormat(frame)->colorFamily == cfRGB;
  return get_integer(api, api.getFramePropertiesRO(frame), "_ColorRange",
                     is_rgb ? VSC_RANGE_FULL : VSC_RANGE_LIMITED) == VSC_RANGE_FULL;
}

octavo_matrix get_matrix(const VSAPI& api, const VSFrame* frame) {
  const int64_t matrix = get_integer(api, api.getFramePropertiesRO(frame), "_Matrix", VSC_MATRIX_UNSPECIFIED);
  if (matrix == VSC_MATRIX_UNSPECIFIED || api.getVideoFrameFormat(frame)->colorFamily == cfGray)
    return OCTAVO_MATRIX_BY_SIZE;
  if (matrix == VSC_MATRIX_BT470_BG || matrix == VSC_MATRIX_ST170_M || matrix == VSC_MATRIX_FCC) return OCTAVO_BT601;
  if (matrix == VSC_MATRIX_BT709 || matrix == VSC_MATRIX_ST240_M) return OCTAVO_BT709;
  if (matrix == VSC_MATRIX_BT2020_NCL) return OCTAVO_BT2020;
  throw std::invalid_argument("_Matrix is " + std::to_string(matrix) +
                              ", which is not BT.601, BT.709 or non-constant BT.2020; convert the clip to RGB first");
}

// Describes the host's planes, so no pixel is copied.
octavo_frame describe_frame(const VSAPI& api, const VSFrame* frame) {
  const VSVideoFormat& format = *api.getVideoFrameFormat(frame);
  octavo_frame result{};
  for (int plane = 0; plane < format.numPlanes; ++plane) {
    result.planes[plane] = const_cast<uint8_t*>(api.getReadPtr(frame, plane));
    result.strides[plane] = api.getStride(frame, plane);
  }
  result.width = api.getFrameWidth(frame, 0);
  result.height = api.getFrameHeight(frame, 0);
  result.format = format.colorFamily == cfGray ? OCTAVO_YUV400
                  : format.subSamplingW == 0   ? OCTAVO_YUV444
                  : format.subSamplingH == 0   ? OCTAVO_YUV422
                                               : OCTAVO_YUV420;
  result.bits = format.bitsPerSample;
  result.full_range = is_full_range(api, frame);
  result.matrix = get_matrix(api, frame);
  const int64_t location = get_integer(api, api.getFramePropertiesRO(frame), "_ChromaLocation", VSC_CHROMA_LEFT);
  result.siting = location == VSC_CHROMA_CENTER     ? OCTAVO_CHROMA_CENTRE
                  : location == VSC_CHROMA_TOP_LEFT ? OCTAVO_CHROMA_TOP_LEFT
                                                    : OCTAVO_CHROMA_LEFT;
  return result;
}

// An octavo_image needs equally spaced planes, but VapourSynth allocates each by itself. So RGB and float frames are
// copied to floats in 0..1, which also covers every bit depth and the limited range.
class StagingImage {
 public:
  const octavo_image& resize_like(const VSAPI& api, const VSFrame* frame) {
    const int plane_count = api.getVideoFrameFormat(frame)->numPlanes;
    const int width = api.getFrameWidth(frame, 0);
    const int height = api.getFrameHeight(frame, 0);
    const ptrdiff_t plane_length = ptrdiff_t{width} * height;
    samples_.resize(plane_length * plane_count);
    image_ = {samples_.data(),
              width,
              height,
              plane_count == 3 ? OCTAVO_RGB : OCTAVO_GREY,
              OCTAVO_FLOAT32,
              0,
              plane_length * static_cast<ptrdiff_t>(sizeof(float))};
    return image_;
  }

  // Clamps, since a conversion from YUV leaves samples outside 0..1, which a quantized model would reject.
  const octavo_image& load_frame(const VSAPI& api, const VSFrame* frame) {
    resize_like(api, frame);
    for_each_row(api, frame, [&](const auto* row, float* samples, float black, float range) {
      for (int x = 0; x < image_.width; ++x) samples[x] = std::min(std::max((row[x] - black) / range, 0.F), 1.F);
    });
    return image_;
  }

  void store_frame(const VSAPI& api, VSFrame* frame) {
    for_each_row(api, frame, [&]<class Sample>(Sample* row, const float* samples, float black, float range) {
      for (int x = 0; x < image_.width; ++x) {
        if constexpr (std::is_same_v<Sample, float>) {
          row[x] = samples[x];
        } else {
          // Adding and subtracting 2^23 rounds half to even, as the library does.
          row[x] = static_cast<Sample>(std::min(std::max(0.F, samples[x]), 1.F) * range + black + 0x1p23F - 0x1p23F);
        }
      }
    });
  }

 private:
  template <class Visitor>
  void for_each_row(const VSAPI& api, const VSFrame* frame, Visitor visitor) {
    const VSVideoFormat& format = *api.getVideoFrameFormat(frame);
    const bool is_float = format.sampleType == stFloat;
    const bool is_limited = !is_float && !is_full_range(api, frame);
    const int shift = is_float ? 0 : format.bitsPerSample - 8;
    const auto black = static_cast<float>(is_limited ? 16 << shift : 0);
    const auto range = static_cast<float>(is_float ? 1 : is_limited ? 219 << shift : (256 << shift) - 1);
    float* samples = samples_.data();
    for (int plane = 0; plane < format.numPlanes; ++plane) {
      auto* row = const_cast<uint8_t*>(api.getReadPtr(frame, plane));
      for (int y = 0; y < image_.height; ++y, row += api.getStride(frame, plane), samples += image_.width) {
        if (format.bytesPerSample == 1) visitor(row, samples, black, range);
        if (format.bytesPerSample == 2) visitor(reinterpret_cast<uint16_t*>(row), samples, black, range);
        if (format.bytesPerSample == 4) visitor(reinterpret_cast<float*>(row), samples, black, range);
      }
    }
  }

  std::vector<float> samples_;
  octavo_image image_{};
};

// What one frame in flight needs.
struct Worker {
  octavo::Context context;
  StagingImage input;
  StagingImage output;
};

octavo::Model load_model(const char* path) {
  octavo_model_options options{};
#ifdef OCTAVO_PLUGIN_USES_ONEDNN
  options.fallback = octavo_onednn_fallback();
#endif
  return octavo::Model::from_file(path, options);
}

void require_supported_clip(const VSVideoInfo& clip) {
  const VSVideoFormat& format = clip.format;
  if (format.colorFamily == cfUndefined || clip.width == 0)
    throw std::invalid_argument("the clip's format or size varies; make them constant with a resize filter");
  const bool has_supported_samples = format.sampleType == stInteger
                                         ? format.bitsPerSample <= 16
                                         : format.bitsPerSample == 32 && format.colorFamily != cfYUV;
  if (!has_supported_samples || format.subSamplingW > 1 || format.subSamplingH > format.subSamplingW) {
    throw std::invalid_argument(
        "the clip must be gray, RGB, or YUV 4:2:0, 4:2:2 or 4:4:4 with 8 to 16 bits, or RGBS or GRAYS; convert it with "
        "a resize filter");
  }
}

class Filter {
 public:
  Filter(const VSAPI& api, const VSMap* arguments)
      : api_(api),
        source_(api.mapGetNode(arguments, "clip", 0, nullptr), api.freeNode),
        model_(load_model(api.mapGetData(arguments, "path", 0, nullptr))),
        options_{get_int32(api, arguments, "threads", 1),
                 static_cast<size_t>(std::max<int64_t>(get_integer(api, arguments, "max_memory", 0), 0))},
        clip_(*api.getVideoInfo(source_.get())) {
    require_supported_clip(clip_);
    read_other_inputs(arguments);
    choose_output_size(arguments);
  }

  VSNode* source() const { return source_.get(); }
  const VSVideoInfo& clip() const { return clip_; }

  void process_frame(const VSFrame* input, VSFrame* output) {
    if (get_integer(api_, api_.getFramePropertiesRO(input), "_FieldBased", VSC_FIELD_PROGRESSIVE) !=
        VSC_FIELD_PROGRESSIVE) {
      throw std::invalid_argument(
          "the frame is interlaced, and a network would mix its fields; deinterlace the clip, or call "
          "std.SetFieldBased(0) if it is only tagged so");
    }
    VSMap* properties = api_.getFramePropertiesRW(output);
    std::unique_ptr<Worker> worker = acquire_worker();
    if (clip_.format.colorFamily == cfRGB || clip_.format.sampleType == stFloat) {
      worker->context.run(worker->input.load_frame(api_, input), worker->output.resize_like(api_, output));
      worker->output.store_frame(api_, output);
    } else {
      const octavo_frame output_frame = describe_frame(api_, output);
      worker->context.run_frame(describe_frame(api_, input), output_frame);
      // Untagged video is converted to the matrix that players assume for the new size.
      if (clip_.format.colorFamily == cfYUV && output_frame.matrix == OCTAVO_MATRIX_BY_SIZE) {
        const bool is_hd = octavo_default_matrix(clip_.width, clip_.height) == OCTAVO_BT709;
        api_.mapSetInt(properties, "_Matrix", is_hd ? VSC_MATRIX_BT709 : VSC_MATRIX_ST170_M, maReplace);
      }
    }
    update_geometry_properties(properties);
    const std::lock_guard lock(mutex_);
    idle_workers_.push_back(std::move(worker));
  }

 private:
  // As in the library, the clip goes to the first image input with the most channels.
  void read_other_inputs(const VSMap* arguments) {
    const size_t input_count = model_.info().inputs;
    const auto get_image_channel_count = [&](size_t index) {
      const octavo_port_info port = model_.input(index);
      return port.form == OCTAVO_FORM_IMAGE ? port.channels : 0;
    };
    size_t clip_index = 0;
    for (size_t i = 1; i < input_count; ++i) {
      if (get_image_channel_count(i) > get_image_channel_count(clip_index)) clip_index = i;
    }
    for (int i = 0; i < api_.mapNumElements(arguments, "inputs"); ++i)
      input_values_.push_back(api_.mapGetFloatSaturated(arguments, "inputs", i, nullptr));
    input_tensors_.resize(input_count);
    input_buffers_.resize(input_count);
    size_t value_count = 0;
    for (size_t i = 0; i < input_count; ++i) {
      if (i == clip_index) continue;
      input_tensors_[i] = {input_values_.data() + std::min(value_count, input_values_.size()), OCTAVO_FLOAT32,
                           octavo::shape_of(model_.input(i), 1, 1)};
      input_buffers_[i].tensor = &input_tensors_[i];
      value_count += octavo::element_count(input_tensors_[i].shape);
    }
    if (value_count != input_values_.size()) {
      throw std::invalid_argument("'inputs' has " + std::to_string(input_values_.size()) +
                                  " values, but the model's other inputs take " + std::to_string(value_count));
    }
  }

  void choose_output_size(const VSMap* arguments) {
    const octavo::ImageSize requested{get_int32(api_, arguments, "width", 0), get_int32(api_, arguments, "height", 0)};
    octavo::Context context(model_, options_);
    context.set_output_size(requested);
    if (api_.mapNumElements(arguments, "scale") > 0) {
      if (requested.width != 0 || requested.height != 0)
        throw std::invalid_argument("pass either 'scale' or 'width' and 'height'");
      context.set_scale(api_.mapGetFloat(arguments, "scale", 0, nullptr));
    }
    input_size_ = {clip_.width, clip_.height};
    const octavo::ImageSize size = context.output_size(clip_.width, clip_.height);
    // VapourSynth has no odd sizes with subsampled chroma.
    clip_.width = size.width + (size.width & clip_.format.subSamplingW);
    clip_.height = size.height + (size.height & clip_.format.subSamplingH);
  }

  std::unique_ptr<Worker> acquire_worker() {
    const std::lock_guard lock(mutex_);
    if (idle_workers_.empty()) {
      auto worker = std::make_unique<Worker>(Worker{octavo::Context(model_, options_)});
      worker->context.set_output_size({clip_.width, clip_.height});
      worker->context.bind_inputs(input_buffers_);
      return worker;
    }
    std::unique_ptr<Worker> worker = std::move(idle_workers_.back());
    idle_workers_.pop_back();
    return worker;
  }

  void update_geometry_properties(VSMap* properties) const {
    if (clip_.width != input_size_.width || clip_.height != input_size_.height) api_.mapDeleteKey(properties, "_Alpha");
    const int64_t vertical_scale = int64_t{clip_.height} * input_size_.width;
    const int64_t horizontal_scale = int64_t{clip_.width} * input_size_.height;
    // The rounding of the size alone leaves square pixels square.
    if (std::abs(vertical_scale - horizontal_scale) <= 2 * std::max<int64_t>(input_size_.width, input_size_.height))
      return;
    const int64_t numerator = std::max(get_int32(api_, properties, "_SARNum", 1), 1) * vertical_scale;
    const int64_t denominator = std::max(get_int32(api_, properties, "_SARDen", 1), 1) * horizontal_scale;
    api_.mapSetInt(properties, "_SARNum", numerator / std::gcd(numerator, denominator), maReplace);
    api_.mapSetInt(properties, "_SARDen", denominator / std::gcd(numerator, denominator), maReplace);
  }

  const VSAPI& api_;
  std::unique_ptr<VSNode, decltype(VSAPI::freeNode)> source_;
  octavo::Model model_;
  octavo_context_options options_;
  VSVideoInfo clip_;  // the output's
  octavo::ImageSize input_size_;
  std::vector<float> input_values_;
  std::vector<octavo_tensor> input_tensors_;
  std::vector<octavo_buffer> input_buffers_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_workers_;
};

std::string format_error(const std::exception& error) { return std::string("octavo.Model: ") + error.what(); }

// Exceptions must not reach the host.
const VSFrame* VS_CC get_frame(int frame_index, int reason, void* instance, void** /*frame_data*/,
                               VSFrameContext* frame_context, VSCore* core, const VSAPI* api) {
  Filter& filter = *static_cast<Filter*>(instance);
  if (reason == arInitial) api->requestFrameFilter(frame_index, filter.source(), frame_context);
  if (reason != arAllFramesReady) return nullptr;
  const VSFrame* input = api->getFrameFilter(frame_index, filter.source(), frame_context);
  VSFrame* output = api->newVideoFrame(&filter.clip().format, filter.clip().width, filter.clip().height, input, core);
  try {
    filter.process_frame(input, output);
  } catch (const std::exception& error) {
    api->setFilterError(format_error(error).c_str(), frame_context);
    api->freeFrame(std::exchange(output, nullptr));
  }
  api->freeFrame(input);
  return output;
}

void VS_CC free_filter(void* instance, VSCore* /*core*/, const VSAPI* /*api*/) {
  delete static_cast<Filter*>(instance);
}

void VS_CC create_filter(const VSMap* arguments, VSMap* result, void* /*user_data*/, VSCore* core, const VSAPI* api) {
  try {
    auto* filter = new Filter(*api, arguments);
    const VSFilterDependency dependency{filter->source(), rpStrictSpatial};
    api->createVideoFilter(result, "Model", &filter->clip(), get_frame, free_filter, fmParallel, &dependency, 1, filter,
                           core);
  } catch (const std::exception& error) {
    api->mapSetError(result, format_error(error).c_str());
  }
}

}  // namespace

VS_EXTERNAL_API(void) VapourSynthPluginInit2(VSPlugin* plugin, const VSPLUGINAPI* api) {
  api->configPlugin("org.octavo.model", "octavo", "Runs Octavo models",
                    VS_MAKE_VERSION(OCTAVO_VERSION_MAJOR, OCTAVO_VERSION_MINOR), VAPOURSYNTH_API_VERSION, 0, plugin);
  api->registerFunction("Model",
                        "clip:vnode;path:data;scale:float:opt;width:int:opt;height:int:opt;inputs:float[]:opt;"
                        "threads:int:opt;max_memory:int:opt;",
                        "clip:vnode;", create_filter, nullptr, plugin);
}
