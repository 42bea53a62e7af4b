// Replaces the codecs in a build with OCTAVO_WITH_IMAGE_CODECS=OFF.
#include "format/error.h"
#include "runtime/tools/codecs/codec.h"

namespace octavo::tool {
namespace {

[[noreturn]] void throw_codecs_disabled(const std::string& path) {
  throw Error(ErrorKind::kUnsupported, "'" + path +
                                           "' is an image, but this build has no image libraries; use .npy "
                                           "files, or build with OCTAVO_WITH_IMAGE_CODECS=ON");
}

}  // namespace

// NOLINTBEGIN(performance-unnecessary-value-param): the full implementations take ownership of these
std::unique_ptr<Decoder> make_decoder(FileFormat, io::File, const std::string& path) { throw_codecs_disabled(path); }

std::unique_ptr<Encoder> make_encoder(FileFormat, io::AtomicFile& file, ImageHeader, const EncoderOptions&) {
  throw_codecs_disabled(file.path());
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace octavo::tool
