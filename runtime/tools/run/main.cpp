// The command line of octavo-run.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "runtime/tools/common/command_line.h"
#include "runtime/tools/run/batch.h"
#include "runtime/tools/run/info.h"

namespace octavo::tool {
namespace {

struct Options {
  BatchOptions batch_options;
  Job paths;
  std::string extension;
  bool prints_info = false;
  bool prints_json = false;
  bool prints_plan = false;
  std::pair<int32_t, int32_t> size{0, 0};
};

// Adds an option that accepts the keys of `choices`. CLI11's own transformer would accept their numeric values too.
template <class Value, class Target>
CLI::Option* add_choice(CLI::App& app, const char* name, Target& target, const std::map<std::string, Value>& choices,
                        const char* help) {
  const auto store_choice = [&target, choices](const std::string& choice) { target = choices.at(choice); };
  return app.add_option_function<std::string>(name, store_choice, help)->check(CLI::IsMember(choices));
}

void add_video_options(CLI::App& app, VideoOptions& options) {
  const std::string group = "Video";
  // Includes the names that ffprobe prints.
  const std::map<std::string, octavo_matrix> matrices{{"bt601", OCTAVO_BT601},           {"bt470bg", OCTAVO_BT601},
                                                      {"smpte170m", OCTAVO_BT601},       {"bt709", OCTAVO_BT709},
                                                      {"bt2020", OCTAVO_BT2020},         {"bt2020nc", OCTAVO_BT2020},
                                                      {"unknown", OCTAVO_MATRIX_BY_SIZE}};
  add_choice(app, "--matrix", options.matrix, matrices,
             "Color matrix of the input and output (default: the stream's tag, or bt709 for HD and else bt601)")
      ->group(group);
  add_choice(app, "--output-matrix", options.output_matrix, matrices, "Convert the output to this color matrix")
      ->group(group);
  add_choice<bool>(app, "--video-range", options.full_range, {{"limited", false}, {"full", true}},
                   "Range of the input and output (default: from the stream)")
      ->group(group);
  app.add_option("--video-codec", options.encoder_name,
                 "An encoder of FFmpeg (default: libx264, libx265 above 8 bits, libvpx-vp9 for WebM)")
      ->type_name("NAME")
      ->group(group);
  app.add_option("--video-options", options.encoder_options,
                 "Options of that encoder, such as crf=20:preset=slow:pix_fmt=yuv420p")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE:...")
      ->group(group);
  app.add_flag("--assume-progressive", options.assumes_progressive, "Accept a video file that is tagged as interlaced")
      ->group(group);
  app.add_flag("--allow-damaged", options.allows_damage,
               "Process what can be decoded of a truncated or damaged video file")
      ->group(group);
}

void add_result_options(CLI::App& app, RunOptions& options) {
  const std::string group = "Images and video";
  auto* scale_option =
      app.add_option("--scale", options.scale, "Resample the result to this multiple of the input's size")
          ->check(CLI::Validator(
              [](const std::string& text) {
                return std::strtod(text.c_str(), nullptr) > 0 ? "" : "expected a positive factor, such as 2";
              },
              ""))
          ->type_name("FACTOR")
          ->group(group);
  const auto store_size = [&options](const std::pair<int32_t, int32_t>& size) {
    if (size.first == 0 && size.second == 0)
      throw CLI::ValidationError("--output-size", "expected a width or a height above 0");
    options.output_size = {size.first, size.second};
  };
  app.add_option_function<std::pair<int32_t, int32_t>>(
         "--output-size", store_size, "Resample the result to this size; 0 for one of them preserves the aspect ratio")
      ->delimiter('x')
      ->check(CLI::Range(0, INT32_MAX).description(""))
      ->type_name("WxH")
      ->excludes(scale_option)
      ->group(group);
  add_choice<octavo_alpha>(app, "--alpha", options.alpha,
                           {{"bilinear", OCTAVO_ALPHA_BILINEAR}, {"model", OCTAVO_ALPHA_MODEL}},
                           "How alpha is resized; the model gives sharper edges (default: bilinear)")
      ->group(group);
  add_choice<octavo_border>(app, "--border", options.border,
                            {{"default", OCTAVO_BORDER_DEFAULT}, {"wrap", OCTAVO_BORDER_WRAP}},
                            "What lies beyond the edges; wrap keeps a texture seamless")
      ->group(group);
}

void add_image_options(CLI::App& app, RunOptions& options) {
  const std::string group = "Images";
  EncoderOptions& encoder_options = options.encoder_options;
  app.add_flag("--grey", options.gray, "Write gray images, such as the unmodified output of a one-channel model")
      ->group(group);
  add_choice<octavo_colour>(app, "--colour,--color", options.color,
                            {{"luma", OCTAVO_COLOUR_LUMA}, {"each-channel", OCTAVO_COLOUR_EACH_CHANNEL}},
                            "How a one-channel model processes a color image (default: see --info)")
      ->group(group);
  auto* strip_option = app.add_flag("--strip-metadata", encoder_options.strip_metadata,
                                    "Remove EXIF, XMP, IPTC, PNG text and video tags; keep the color profile")
                           ->group(group);
  app.add_flag("--keep-location", encoder_options.keep_location,
               "Keep the GPS position, city and country in the metadata")
      ->excludes(strip_option)
      ->group(group);
  app.add_option("--compression", encoder_options.compression_level,
                 "Level for PNG, TIFF and lossless WebP; higher is smaller and much slower")
      ->check(CLI::Range(0, 9))
      ->capture_default_str()
      ->group(group);
  app.add_option("--jpeg-quality", encoder_options.jpeg_quality)
      ->check(CLI::Range(1, 100))
      ->capture_default_str()
      ->group(group);
  app.add_option("--webp-quality", encoder_options.webp_quality, "Write lossy WebP (default: lossless)")
      ->check(CLI::Range(1, 100))
      ->group(group);
}

void add_options(CLI::App& app, Options& options) {
  add_engine_options(app, options.batch_options.engine_options);
  auto* input_option =
      app.add_option("INPUT", options.paths.inputs,
                     "PNG, JPEG, TIFF, WebP, video or .npy files, directories of images, or - for stdin");
  auto* output_option =
      app.add_option("-o,--output", options.paths.outputs,
                     "A file for each output of the model, a DIRECTORY/ for many inputs, or - for stdout")
          ->allow_extra_args(false);
  app.add_option("--format", options.extension,
                 "Format of the files in DIRECTORY/, or of stdout (default: that of the input)")
      ->check(CLI::IsMember(
          {"png", "jpg", "jpeg", "tif", "tiff", "webp", "mkv", "mp4", "mov", "webm", "ts", "y4m", "npy"}));
  app.add_flag("--skip-existing", options.batch_options.skip_existing, "Skip each input whose output exists");
  app.add_flag("-q,--quiet", options.batch_options.quiet, "Print only errors and skipped files");
  add_result_options(app, options.batch_options.run_options);
  add_image_options(app, options.batch_options.run_options);
  add_video_options(app, options.batch_options.run_options.video_options);

  const std::string group = "Instead of running";
  auto* info_option = app.add_flag("--info", options.prints_info, "Describe the model")
                          ->excludes(input_option, output_option)
                          ->group(group);
  app.add_flag("--json", options.prints_json, "Describe it as JSON")->needs(info_option)->group(group);
  auto* plan_option =
      app.add_flag("--plan", options.prints_plan, "Print the execution plan and memory usage for one input size")
          ->excludes(input_option, output_option, info_option)
          ->group(group);
  app.add_option("--size", options.size, "Input size for --plan, unless the model fixes it")
      ->delimiter('x')
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->type_name("WxH")
      ->needs(plan_option)
      ->group(group);
}

bool run_command(const Options& options) {
  const EngineOptions& engine_options = options.batch_options.engine_options;
  const Model model = load_model(engine_options);
  if (options.prints_info) {
    options.prints_json ? print_info_as_json(model) : print_info(model);
  } else if (options.prints_plan) {
    Context context = create_context(model, engine_options);
    configure_context(context, options.batch_options.run_options);
    print_plan(model, context, {options.size.first, options.size.second});
  } else {
    return run_batch(model, list_jobs(options.paths, options.extension, engine_options.model_path, model.info()),
                     options.batch_options);
  }
  return true;
}

}  // namespace
}  // namespace octavo::tool

int main(int argc, char** argv) {
  using namespace octavo::tool;
  CLI::App app("Runs an Octavo model on images, video or NumPy arrays.", kProgramName);
  Options options;
  add_options(app, options);
  if (const std::optional<int> exit_code = parse_command_line(app, argc, argv)) return *exit_code;
  bool succeeded = false;
  return run_and_report_error(kProgramName, [&] { succeeded = run_command(options); }) && succeeded ? 0 : 1;
}
