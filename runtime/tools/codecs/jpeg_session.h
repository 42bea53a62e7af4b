// The libjpeg state and marker constants shared by the decoder and the encoder.
#pragma once

#include <cstdio>
// This needs FILE first.
#include <jpeglib.h>

#include <string_view>

namespace octavo::tool {

inline constexpr int kMetadataMarker = JPEG_APP0 + 1;
inline constexpr int kPhotoshopMarker = JPEG_APP0 + 13;
inline constexpr std::string_view kXmpSignature{"http://ns.adobe.com/xap/1.0/\0", 29};
inline constexpr std::string_view kPhotoshopSignature{"Photoshop 3.0\0", 14};
inline constexpr std::string_view kIptcResource{"8BIM\4\4", 6};

// `State` is jpeg_compress_struct or jpeg_decompress_struct. The handlers receive `client_data_pointer` as client_data.
template <class State>
struct JpegSession : State {
  JpegSession(void* client_data_pointer, void (*handle_error)(j_common_ptr), void (*handle_message)(j_common_ptr, int))
      : State{} {
    this->err = jpeg_std_error(&error_manager);
    error_manager.error_exit = handle_error;
    error_manager.emit_message = handle_message;
    this->client_data = client_data_pointer;
  }
  ~JpegSession() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<State*>(this))); }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;

  jpeg_error_mgr error_manager{};
};

}  // namespace octavo::tool
