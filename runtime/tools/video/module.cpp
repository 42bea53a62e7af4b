// Runs a video file through three threads: one decodes, the caller's runs the model, and one encodes.
#include "runtime/tools/video/module.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

#include "runtime/tools/video/frame_queue.h"
#include "runtime/tools/video/frame_stages.h"
#include "runtime/tools/video/writer.h"

namespace octavo::video {
namespace {

// H.264 stores each term of the pixel aspect ratio in 16 bits.
constexpr int kMaxAspectRatioTerm = 65535;

Orientation find_orientation(const AVStream& stream, const AVFrame& frame) {
  std::span<const uint8_t> matrix = find_side_data(stream, AV_PKT_DATA_DISPLAYMATRIX);
  const AVFrameSideData* entry = av_frame_get_side_data(&frame, AV_FRAME_DATA_DISPLAYMATRIX);
  if (matrix.empty() && entry != nullptr) matrix = {entry->data, entry->size};
  return Orientation::from_display_matrix(matrix);
}

// `source` is the first frame as decoded, and `input` as the model receives it.
Frame make_preferred_output(const tool::VideoFileJob& job, const Container& container, const AVFrame& source,
                            const AVFrame& input, const tool::OutputGeometry& geometry, bool is_output_gray) {
  Frame output = make_frame();
  output->width = geometry.size.width;
  output->height = geometry.size.height;
  output->format = runs_as_image(source.format) ? source.format : find_planar_format(source.format);
  // A palette cannot represent the model's colors.
  if (is_rgb(source.format)) output->format = input.format;
  if (is_output_gray != is_gray(source.format))
    output->format = find_planar_format(source.format, is_output_gray ? OCTAVO_YUV400 : OCTAVO_YUV444);
  for (const AVFrameSideData* entry : std::span(source.side_data, source.nb_side_data))
    std::copy_n(entry->data, entry->size,
                check_allocation(av_frame_new_side_data(output.get(), entry->type, entry->size))->data);

  output->sample_aspect_ratio = input.sample_aspect_ratio;
  if (geometry.aspect_numerator != geometry.aspect_denominator) {
    const double ratio = input.sample_aspect_ratio.num != 0 ? av_q2d(input.sample_aspect_ratio) : 1;
    output->sample_aspect_ratio = av_d2q(
        ratio * static_cast<double>(geometry.aspect_numerator) / static_cast<double>(geometry.aspect_denominator),
        kMaxAspectRatioTerm);
  }
  const Frame tags = make_prototype(source);
  resolve_color_tags(*tags, job.options);
  output->color_primaries = tags->color_primaries;
  output->color_trc = tags->color_trc;
  output->chroma_location = tags->chroma_location;
  output->color_range =
      is_rgb(source.format) && !job.options.full_range.value_or(false) ? AVCOL_RANGE_MPEG : tags->color_range;
  // Otherwise the output gets the matrix that players assume for its size, since some ignore the tag. Y4M has none.
  const bool keeps_matrix =
      container.is_y4m() ? job.options.matrix != OCTAVO_MATRIX_BY_SIZE : has_known_matrix(source, job.options);
  output->colorspace =
      keeps_matrix ? tags->colorspace : to_color_space(octavo_default_matrix(output->width, output->height));
  if (job.options.output_matrix != OCTAVO_MATRIX_BY_SIZE)
    output->colorspace = to_color_space(job.options.output_matrix);
  return output;
}

void run_pipeline(Reader& reader, InputStage& input_stage, Frame first_input, ModelStage& model_stage, Encoder& encoder,
                  Writer& writer) {
  FrameQueue inputs;
  FrameQueue outputs;
  std::future<void> decoding;
  std::future<void> encoding;
  {
    const FrameQueue::Closer input_closer(inputs);
    const FrameQueue::Closer output_closer(outputs);
    decoding = std::async(std::launch::async, [&] {
      const FrameQueue::Closer closer(inputs);
      while (Frame frame = reader.read_frame([&](Packet packet) { writer.copy_packet(*packet); })) {
        if (!inputs.push_frame(input_stage.prepare_frame(std::move(frame)))) return;
      }
    });
    encoding = std::async(std::launch::async, [&] {
      const FrameQueue::Closer closer(outputs);
      while (Frame frame = outputs.pop_frame())
        encoder.encode(std::move(frame), [&](AVPacket& packet) { writer.write_video_packet(packet); });
    });
    for (Frame input = std::move(first_input); input; input = inputs.pop_frame()) {
      const float progress = reader.get_progress(*input);
      if (!outputs.push_frame(model_stage.run_model(std::move(input), progress))) break;
    }
  }
  encoding.get();
  decoding.get();
  encoder.encode(nullptr, [&](AVPacket& packet) { writer.write_video_packet(packet); });
}

void process_video_file(const tool::VideoFileJob& job, tool::FrameProcessor& processor, std::string& description) {
  capture_log_messages();
  const Container container(job.output_extension);
  Reader reader(job, !container.is_transport_stream());
  // The output's header depends on the first frame.
  std::vector<Packet> early_packets;
  Frame first_frame = reader.read_frame([&](Packet packet) { early_packets.push_back(std::move(packet)); });
  const Frame source = make_prototype(*first_frame);

  const Orientation orientation = find_orientation(reader.video_stream(), *source);
  const bool tags_rotation = container.can_store_rotation();
  InputStage input_stage(job.options, runs_as_image(source->format), tags_rotation ? Orientation{} : orientation);
  Frame first_input = input_stage.prepare_frame(std::move(first_frame));
  const tool::OutputGeometry geometry =
      processor.start_video({first_input->width, first_input->height}, is_subsampled(source->format),
                            tags_rotation && orientation.is_transposed);
  const Frame preferred = make_preferred_output(job, container, *source, *first_input, geometry,
                                                processor.is_output_gray(is_gray(source->format)));
  Encoder encoder(job, container, reader, *preferred);
  ModelStage model_stage(processor, first_input->format, *preferred, encoder.prototype());

  Writer writer(job, container, reader, encoder, processor);
  for (const Packet& packet : std::exchange(early_packets, {})) writer.copy_packet(*packet);
  run_pipeline(reader, input_stage, std::move(first_input), model_stage, encoder, writer);
  writer.finish(processor);
  description = encoder.format_description();
}

}  // namespace
}  // namespace octavo::video

#ifdef _WIN32
#define OCTAVO_MODULE_EXPORT __declspec(dllexport)
#else
#define OCTAVO_MODULE_EXPORT __attribute__((visibility("default")))
#endif

extern "C" OCTAVO_MODULE_EXPORT void octavo_process_video_file(const octavo::tool::VideoFileJob& job,
                                                               octavo::tool::FrameProcessor& processor,
                                                               std::string& description) {
  octavo::video::process_video_file(job, processor, description);
}
