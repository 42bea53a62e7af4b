#include "runtime/tools/common/common.h"

#include <cassert>
#include <cstdio>
#include <iterator>
#include <new>

#include "format/error.h"
#include "format/text.h"
#include "octavo/onednn.h"
#include "runtime/tools/common/system.h"
#include "runtime/tools/common/temporary_storage.h"

namespace octavo::tool {

Model load_model(const EngineOptions& options) {
  octavo_model_options model_options{options.isa.empty() ? nullptr : options.isa.c_str()};
#ifdef OCTAVO_TOOLS_USE_ONEDNN
  if (!options.no_onednn) model_options.fallback = octavo_onednn_fallback();
#endif
  return Model::from_file(options.model_path, model_options);
}

Context create_context(const Model& model, const EngineOptions& options) {
  Context context(model, {options.thread_count, static_cast<size_t>(options.max_memory)});
  if (!options.no_temporary_file) set_temporary_storage(context, options.temporary_directory);
  return context;
}

const char* get_type_name(octavo_type type) {
  constexpr const char* kTypeNames[] = {"uint8", "int8", "uint16", "float32"};
  assert(static_cast<size_t>(type) < std::size(kTypeNames));
  return kTypeNames[type];
}

void throw_invalid_argument(const std::string& message) { throw Error(ErrorKind::kInvalidArgument, message); }

void print_error(const std::string& program_name, const std::string& message) {
  std::fprintf(stderr, "%s: %s\n", program_name.c_str(), format::to_printable(message, message.size()).c_str());
}

std::optional<std::string> catch_error_message(const std::function<void()>& function) {
  try {
    function();
    return std::nullopt;
  } catch (const std::bad_alloc&) {
    return "out of memory; use a smaller input, or free memory";
  } catch (const std::exception& error) {
    return error.what();
  }
}

bool run_and_report_error(const std::string& program_name, const std::function<void()>& function) {
  const std::optional<std::string> error_message = catch_error_message([&] {
    function();
    io::flush_standard_output();
  });
  if (error_message) print_error(program_name, *error_message);
  return !error_message;
}

}  // namespace octavo::tool
