// Runs a model on each frame of a YUV4MPEG2 stream.
#pragma once

#include <cstdio>
#include <string>

#include "runtime/tools/common/atomic_file.h"
#include "runtime/tools/video/module.h"

namespace octavo::tool {

// Returns a description of the output's colors. Throws an Error if the input is truncated, damaged or has no frame.
std::string process_y4m(FrameProcessor& processor, std::FILE* input, const std::string& input_name,
                        io::AtomicFile& output, const VideoOptions& options);

}  // namespace octavo::tool
