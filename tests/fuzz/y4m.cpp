#include "runtime/tools/run/y4m.h"

#include <cstdio>
#include <stdexcept>
#include <vector>

#include "format/error.h"
#include "runtime/io/input_file.h"
#include "tests/fuzz/target.h"

void octavo::testing::fuzz_one_input(std::span<const uint8_t> bytes) {
  const io::File file(std::tmpfile());
  if (!file) throw std::runtime_error("cannot create a temporary file");
  if (!bytes.empty()) std::fwrite(bytes.data(), 1, bytes.size(), file.get());
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) throw std::runtime_error("cannot write a temporary file");
  try {
    tool::Y4mReader reader(file.get(), "input");
    tool::Y4mHeader header = reader.header();
    // A read cannot return more bytes than the stream contains.
    std::vector<uint8_t> frame(bytes.size());
    size_t frame_bytes_read = 0;
    while (reader.read_frame(frame.data())) frame_bytes_read += header.get_frame_bytes();
    if (frame_bytes_read > bytes.size()) throw std::logic_error("the frames are larger than the stream");

    header.scale_pixel_aspect_ratio(3, 2);
    header.set_format(OCTAVO_YUV400);
    const std::string line = header.serialize_line();
    if (tool::Y4mHeader(line.substr(0, line.size() - 1), "output").get_frame_bytes() != header.get_frame_bytes()) {
      throw std::logic_error("the frame size changed in a round trip of the header");
    }
  } catch (const Error&) {
    return;
  }
}
