// Copies a video's tags and chapters under the same rule as an image's metadata.
#pragma once

#include "runtime/tools/video/ffmpeg.h"
#include "runtime/tools/video/module.h"

namespace octavo::video {

// Copies the tags that describe the content. Others may identify a person or a device, or describe the old encoding.
void copy_tags(const tool::VideoFileJob& job, const AVDictionary* source, AVDictionary** destination);

void copy_chapters(const tool::VideoFileJob& job, const AVFormatContext& source, AVFormatContext& destination);

}  // namespace octavo::video
