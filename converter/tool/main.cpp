// octavo-convert: converts an ONNX, TFLite, ncnn or PyTorch file to an .octavo file.
#include <cassert>
#include <iostream>

#include "converter/convert.h"
#include "converter/lift/lift.h"
#include "converter/source/attributes.h"
#include "converter/tool/calibration.h"
#include "converter/tool/conventions.h"
#include "converter/tool/files.h"
#include "converter/tool/html_report.h"
#include "converter/tool/summary.h"
#include "format/error.h"
#include "format/file.h"
#include "format/limits.h"
#include "runtime/tools/common/atomic_file.h"
#include "runtime/tools/common/command_line.h"

namespace octavo::converter {
namespace {

constexpr const char* kProgramName = "octavo-convert";
constexpr int kExitFailure = 1;
constexpr int kExitMismatch = 3;

struct Command {
  std::string model_path;
  std::string output_path;
  std::string encodings_path;
  Options options;
  Conventions conventions;
  CalibrationOptions calibration;
  VerificationOptions verification;
  bool dump_graph = false;
  bool json = false;
  bool verbose = false;
  bool quiet = false;
};

void add_calibration_options(CLI::App& app, CalibrationOptions& options) {
  const std::string group = "Quantizing a float model";
  CLI::Option* calibrate_option =
      app.add_option("--calibrate", options.paths,
                     "Quantize what is still float to int8, guided by these images or .npy arrays")
          ->type_name("DIRECTORY")
          ->allow_extra_args(false)
          ->excludes("--keep-float")
          ->group(group);
  app.add_flag("--quantize", options.quantize, "Like --calibrate, but on generated images only")
      ->excludes("--keep-float", "--calibrate")
      ->group(group);
  app.add_flag("--plain-crops", options.plain_crops, "Calibrate on the given images alone, without synthetic crops")
      ->needs(calibrate_option)
      ->group(group);
  const std::vector<CLI::Option*> dependent_options{
      app.add_option("--target-psnr", options.target_psnr,
                     "Raise precision, at a cost in run time, until each validation image has this PSNR against the "
                     "float model")
          ->type_name("DB")
          ->check(CLI::Range(0.0, 200.0).description("")),
      app.add_option("--min-psnr", options.min_psnr,
                     "Fail if a validation image has a lower PSNR against the float model; 0 accepts any result")
          ->type_name("DB")
          ->capture_default_str(),
      app.add_option("--report", options.report_path,
                     "Write a page with float, int8 and difference for the worst cases")
          ->type_name("FILE.html"),
      app.add_option("--save-calibration", options.save_path,
                     "Also write each source layer's scales and weights as JSON, to train from")
          ->type_name("FILE")};
  for (CLI::Option* option : dependent_options) option->group(group);
  app.final_callback([dependent_options, &options] {
    for (const CLI::Option* option : dependent_options) {
      if (option->count() > 0 && !options.is_requested()) {
        throw CLI::RequiresError(option->get_name(), "--calibrate or --quantize");
      }
    }
  });
  app.add_option("--threads", options.thread_count,
                 "Threads to use (default: all that are allowed); the result is the same")
      ->check(CLI::Range(0, 4096).description(""))
      ->group(group);
}

void add_options(CLI::App& app, Command& command) {
  app.set_version_flag("--version", octavo_version());
  const auto list_operators = [] {
    for (const std::string& name : lift::list_operator_names()) std::puts(name.c_str());
    throw CLI::Success();
  };
  app.add_flag_callback("--list-operators", list_operators, "Print the ONNX operators that convert, and exit")
      ->trigger_on_parse();
  app.add_option("MODEL", command.model_path,
                 "An .onnx, .tflite, ncnn .param, or PyTorch .pth, .safetensors, .ckpt, .pt or .pt2 file")
      ->required();
  app.add_option("-o,--output", command.output_path, "The .octavo file to write")->required();
  app.add_option("--encodings", command.encodings_path, "AIMET's encodings (default: MODEL.encodings, if it exists)");
  app.add_flag("--keep-float", command.options.keep_float, "Do not quantize float ConvTranspose weights");
  app.add_flag("--allow-unquantized", command.options.allow_unquantized, "Accept a model without trained quantizers");
  app.add_flag("--resize-by-factor", command.options.resize_by_factor,
               "Treat a Resize to a constant size as a resize by a factor");
  const auto set_size = [&](const std::pair<int32_t, int32_t>& size) {
    command.options.size = {.y = size.second, .x = size.first};
  };
  app.add_option_function<std::pair<int32_t, int32_t>>(
         "--size", set_size, "Convert for this input size, if the model requires a size that cannot be inferred")
      ->delimiter('x')
      ->check(CLI::Range(1, format::kMaxImageDimension).description(""))
      ->type_name("WxH");
  app.add_option("--outputs", command.options.outputs, "Make these tensors the outputs and remove the nodes after them")
      ->type_name("NAME");
  app.add_flag("--require-int8", command.options.require_int8, "Fail if any convolution is not int8");
  app.add_flag("--json", command.json, "Print the summary as JSON");
  app.add_flag("-v,--verbose", command.verbose, "List each layer and where each scale came from");
  app.add_flag("--dump-graph", command.dump_graph, "Print the network on stderr after each pass that changes it");
  app.add_flag("-q,--quiet", command.quiet, "Print no summary");
  CLI::Option* verify_option =
      app.add_option("--verify", command.verification.input_paths, "Run the result on this .npy file (once per input)");
  CLI::Option* expect_option =
      app.add_option("--expect", command.verification.expected_paths, "The source's result as .npy (once per output)");
  verify_option->allow_extra_args(false)->needs(expect_option);
  expect_option->allow_extra_args(false)->needs(verify_option);
  app.add_option("--tolerance", command.verification.tolerance,
                 "The RMS error to allow (default: 1% of the expected range, or more for a rounding-sensitive network)")
      ->check(CLI::NonNegativeNumber.description(""))
      ->needs(verify_option);
  add_calibration_options(app, command.calibration);
  add_image_options(app, command.conventions);
}

std::vector<std::string> list_output_paths(const Command& command) {
  std::vector<std::string> paths{command.output_path, command.calibration.save_path, command.calibration.report_path};
  std::erase(paths, "");
  return paths;
}

void check_not_overwritten(const std::vector<std::string>& files, const std::vector<std::string>& output_paths) {
  for (const std::string& file : files) {
    for (const std::string& output_path : output_paths) {
      if (!io::is_same_file(file, output_path)) continue;
      tool::throw_invalid_argument("the output would overwrite " + source::quote_name(file) + "; choose another path");
    }
  }
}

// A conversion error has one line per node, already escaped. Prints all lines but the last, and throws that one.
format::Graph convert_and_print_errors(source::Graph graph, const Options& options, Report& report) {
  try {
    return convert(std::move(graph), options, report);
  } catch (const Error& error) {
    const std::string message = error.what();
    const size_t last_newline_index = message.rfind('\n');
    if (last_newline_index == std::string::npos) throw;
    std::fprintf(stderr, "%s\n", message.substr(0, last_newline_index).c_str());
    tool::throw_invalid_argument(message.substr(last_newline_index + 1));
  }
}

// Returns an error message if the result failed a quality check and was not written.
std::optional<std::string> run_conversion(const Command& command) {
  const ExampleFiles examples = list_examples(command.calibration.paths);
  const std::vector<std::string> output_paths = list_output_paths(command);
  for (auto path = output_paths.begin(); path != output_paths.end(); ++path) {
    check_not_overwritten({*path}, std::vector(output_paths.begin(), path));
  }
  std::vector<std::vector<std::string>> input_path_lists = examples.per_input_paths;
  input_path_lists.insert(input_path_lists.end(), {examples.shared_paths,
                                                   {command.model_path},
                                                   command.verification.input_paths,
                                                   command.verification.expected_paths});
  for (const std::vector<std::string>& files : input_path_lists) check_not_overwritten(files, output_paths);
  // Opened early, so that an unwritable path fails before minutes of calibration.
  io::AtomicFile output_file(command.output_path);
  std::optional<io::AtomicFile> html_report;
  if (!command.calibration.report_path.empty()) html_report.emplace(command.calibration.report_path);
  Report report;
  LoadedModel loaded_model = load_model_files(command.model_path, command.encodings_path, command.options.size, report);
  check_not_overwritten(loaded_model.files, output_paths);

  Options options = command.options;
  if (command.dump_graph) options.dump_stream = &std::cerr;
  std::optional<CalibrationResult> calibration_result;
  Conventions conventions = command.conventions;
  conventions.source_range = loaded_model.graph.image_range;
  if (command.calibration.is_requested()) {
    options.restore_float_weights = true;
    options.calibrate_unoptimized = !command.calibration.save_path.empty();
    options.calibrator = [&](ir::Network& network, format::Graph source) {
      calibration_result =
          run_calibration(command.calibration, examples, conventions, std::move(source), network, report);
    };
  }
  format::Graph graph = convert_and_print_errors(std::move(loaded_model.graph), options, report);
  const format::ImageMapping mapping =
      calibration_result ? calibration_result->image_mapping
                         : decide_image_mapping(conventions, graph, report, command.calibration.thread_count);
  finish_image_mapping(mapping, graph);
  const std::vector<uint8_t> file_bytes = format::serialize(graph);

  std::vector<Comparison> comparisons;
  if (!command.verification.input_paths.empty()) comparisons = verify_model(file_bytes, command.verification);
  std::optional<std::string> quality_error =
      calibration_result ? check_quality(calibration_result->calibration, command.calibration) : std::nullopt;
  if (!std::all_of(comparisons.begin(), comparisons.end(), std::mem_fn(&Comparison::is_within_tolerance))) {
    quality_error =
        "the result differs from the expected output, so nothing was written. Check that both come from the same "
        "model and input, or raise --tolerance";
  }
  if (!quality_error) {
    output_file.write(file_bytes.data(), file_bytes.size());
    output_file.flush_and_close();
  }
  if (html_report) {
    assert(calibration_result);  // --report requires --calibrate or --quantize
    const std::string page = render_html_report(command.model_path, calibration_result->calibration);
    html_report->write(page.data(), page.size());
    html_report->flush_and_close();
  }
  const Summary summary{graph, report, comparisons, file_bytes.size(), calibration_result};
  if (command.json) {
    print_summary_as_json(summary);
  } else if (!command.quiet || quality_error) {
    print_summary(summary, command.verbose);
  }
  // The report is committed even if the result is rejected, since it shows the cause.
  if (html_report) html_report->commit();
  if (quality_error) return quality_error;
  if (options.calibrate_unoptimized) save_calibration(calibration_result->calibration, command.calibration.save_path);
  output_file.commit();
  return std::nullopt;
}

}  // namespace
}  // namespace octavo::converter

int main(int argc, char** argv) {
  using namespace octavo;
  using namespace octavo::converter;
  CLI::App app("Converts a model to an .octavo file. A float model needs --quantize or --calibrate.", kProgramName);
  Command command;
  add_options(app, command);
  if (const std::optional<int> exit_code = tool::parse_command_line(app, argc, argv)) return *exit_code;
  command.calibration.show_progress = !command.quiet;
  std::optional<std::string> quality_error;
  if (!tool::run_and_report_error(kProgramName, [&] { quality_error = run_conversion(command); })) return kExitFailure;
  if (!quality_error) return 0;
  tool::print_error(kProgramName, *quality_error);
  return kExitMismatch;
}
