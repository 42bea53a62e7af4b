option(OCTAVO_BUILD_PYTHON "Build the Python package" OFF)

find_package(ONNX CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

add_subdirectory(tflite)

# Depends on the objects of format/, so users must also link octavo_format or octavo.
file(GLOB sources CONFIGURE_DEPENDS *.cpp emit/*.cpp ir/*.cpp lift/*.cpp ncnn/*.cpp onnx/*.cpp passes/*.cpp source/*.cpp)
add_library(octavo_converter STATIC ${sources})
# Newer releases of ONNX put their targets in a namespace.
target_link_libraries(octavo_converter PRIVATE octavo_import_tflite nlohmann_json::nlohmann_json protobuf::libprotobuf
                                               $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)
octavo_configure(octavo_converter)
octavo_optimize_lightly(octavo_converter)

if(OCTAVO_BUILD_TOOLS)
  add_subdirectory(calibrate)
  add_subdirectory(mapping)
  add_subdirectory(tool)
endif()
if(SKBUILD OR OCTAVO_BUILD_PYTHON)
  add_subdirectory(python)
endif()
