option(OCTAVO_WITH_IMAGE_CODECS "Let octavo-run read and write PNG, JPEG, TIFF and WebP" ON)
option(OCTAVO_BUILD_EXAMPLES "Build the examples" ${OCTAVO_BUILD_TESTS})
option(OCTAVO_INSTALL "Add install rules and CPack archives" ${PROJECT_IS_TOP_LEVEL})

file(GLOB layer_sources CONFIGURE_DEPENDS layers/*.cpp lower/*.cpp)
add_library(octavo_layers OBJECT ${layer_sources})
octavo_configure(octavo_layers)

file(GLOB engine_sources CONFIGURE_DEPENDS plan/*.cpp run/*.cpp)
add_library(octavo_engine OBJECT ${engine_sources})
octavo_configure(octavo_engine)

add_subdirectory(io)

file(GLOB image_sources CONFIGURE_DEPENDS image/*.cpp)
add_library(octavo_image OBJECT ${image_sources})
octavo_configure(octavo_image)
target_include_directories(octavo_image PRIVATE include)

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cpp)
add_library(octavo STATIC ${api_sources})
add_library(octavo::octavo ALIAS octavo)
# The shared library compiles the entry points again, so their objects must contain nothing else that it links.
file(GLOB entry_points CONFIGURE_DEPENDS api/c_api*.cpp)
set_source_files_properties(${entry_points} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
foreach(object_library octavo_engine octavo_format octavo_image octavo_input_file octavo_layers octavo_ops)
  target_sources(octavo PRIVATE $<TARGET_OBJECTS:${object_library}>)
endforeach()
octavo_configure(octavo)
target_include_directories(octavo PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(octavo PRIVATE OCTAVO_VERSION="${PROJECT_VERSION}")
if(NOT MSVC)
  target_compile_options(octavo PRIVATE $<$<CONFIG:Release>:-Os>)
endif()

find_package(Threads REQUIRED)
target_link_libraries(octavo PRIVATE Threads::Threads)

# A project that enables only C links with the C compiler, which does not link the C++ standard library.
set(cxx_libraries ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_libraries INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(REMOVE_DUPLICATES cxx_libraries)
foreach(library IN LISTS cxx_libraries)
  target_link_libraries(octavo INTERFACE $<$<LINK_LANGUAGE:C>:${library}>)
endforeach()

# Hidden visibility does not apply to the standard library's templates, so a plug-in would export those.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set(hide_symbols --exclude-libs=liboctavo.a)
  target_link_options(octavo INTERFACE LINKER:${hide_symbols})
endif()

add_subdirectory(tools/common)
if(OCTAVO_BUILD_TOOLS)
  add_subdirectory(tools/codecs)
  add_subdirectory(tools/run)
endif()
if(OCTAVO_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(OCTAVO_INSTALL)
  add_subdirectory(package)
endif()
