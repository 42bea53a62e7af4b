# The image codecs of octavo-run and octavo-convert. liboctavo.a contains none of them.
add_library(octavo_tools_codecs STATIC image_files.cpp)
target_link_libraries(octavo_tools_codecs PUBLIC octavo_tools_io octavo_worker_pool)
octavo_configure(octavo_tools_codecs)
if(NOT OCTAVO_WITH_IMAGE_CODECS)
  target_sources(octavo_tools_codecs PRIVATE codecs_disabled.cpp)
  return()
endif()

find_package(EXPAT REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_package(ZLIB REQUIRED)
target_link_libraries(octavo_tools_codecs PRIVATE EXPAT::EXPAT JPEG::JPEG PNG::PNG TIFF::TIFF ZLIB::ZLIB)

# CMake has no module for these, and not every system has pkg-config.
function(octavo_link_codec_library name header)
  find_path(OCTAVO_${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(OCTAVO_${name}_LIBRARY NAMES ${name} lib${name} REQUIRED)
  target_include_directories(octavo_tools_codecs SYSTEM PRIVATE ${OCTAVO_${name}_INCLUDE_DIR})
  target_link_libraries(octavo_tools_codecs PRIVATE ${OCTAVO_${name}_LIBRARY})
endfunction()
octavo_link_codec_library(lcms2 lcms2.h)
octavo_link_codec_library(webpdemux webp/demux.h)
octavo_link_codec_library(webpmux webp/mux.h)
octavo_link_codec_library(webp webp/encode.h)
# Since version 1.3, a static libwebp needs this library after it.
find_library(OCTAVO_sharpyuv_LIBRARY NAMES sharpyuv libsharpyuv)
if(OCTAVO_sharpyuv_LIBRARY)
  target_link_libraries(octavo_tools_codecs PRIVATE ${OCTAVO_sharpyuv_LIBRARY})
endif()

set(pixel_loop_sources deflate.cpp jpeg_encoder.cpp orientation.cpp png_encoder.cpp tiff_encoder.cpp tiff_samples.cpp
                       webp.cpp)
target_sources(octavo_tools_codecs PRIVATE ${pixel_loop_sources} color_space.cpp exif.cpp exif_block.cpp formats.cpp
                                           jpeg_decoder.cpp metadata.cpp metadata_allow_list.cpp png_chunks.cpp
                                           png_decoder.cpp row_group_pipeline.cpp tiff_decoder.cpp tiff_file.cpp
                                           tiff_metadata.cpp tiff_pages.cpp xmp.cpp)
octavo_optimize_lightly(octavo_tools_codecs)
if(NOT MSVC)
  set_source_files_properties(${pixel_loop_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endif()
