find_package(xsimd REQUIRED)

file(GLOB algorithms CONFIGURE_DEPENDS attention/*.cpp conv/*.cpp)
add_library(octavo_ops OBJECT ${algorithms} channel_map.cpp epilogue.cpp exact_sum.cpp isa.cpp lookup_table.cpp)
octavo_configure(octavo_ops)
target_include_directories(octavo_ops SYSTEM PRIVATE $<TARGET_PROPERTY:xsimd,INTERFACE_INCLUDE_DIRECTORIES>)

# Back ends are optimized in every configuration. Otherwise the linker could select a back end's out-of-line copy of an
# inline function, and its instructions would run on processors that lack them.
function(octavo_add_backend source)
  cmake_parse_arguments(FLAGS "" "" "GNU;MSVC" ${ARGN})
  target_sources(octavo_ops PRIVATE ${source})
  if(MSVC)
    set(flags ${FLAGS_MSVC})
  else()
    set(flags -O3 ${FLAGS_GNU})
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns about the undefined vectors inside its own AVX-512 headers.
    list(APPEND flags -Wno-uninitialized -Wno-maybe-uninitialized)
    # Reassociation destroys the common subexpressions of the Winograd transforms.
    list(APPEND flags -fno-tree-reassoc)
  elseif(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # Sanitizers prevent vectorization of the loops in simd/layout.h, which Clang would report.
    list(APPEND flags -Wno-pass-failed)
  endif()
  if(CMAKE_CXX_FLAGS MATCHES -fsanitize AND CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # Instrumenting unrolled vector code takes minutes. AddressSanitizer still checks every access.
    list(APPEND flags -O1 -DOCTAVO_NO_UNROLL -fno-sanitize=fuzzer-no-link,alignment,null,object-size,pointer-overflow)
  endif()
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # On Windows GCC cannot align the stack beyond 16 bytes, yet spills wider vectors with aligned moves (bug 54412).
    list(APPEND flags -Wa,-muse-unaligned-vector-move)
  endif()
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${flags}")
endfunction()

octavo_add_backend(portable.cpp)
octavo_add_backend(pixels/portable.cpp)

# CMAKE_SYSTEM_PROCESSOR names the host when Visual Studio or Xcode builds for another processor.
if(MSVC)
  set(processor ${CMAKE_CXX_COMPILER_ARCHITECTURE_ID})
elseif(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
else()
  set(processor ${CMAKE_SYSTEM_PROCESSOR})
endif()

if(processor MATCHES ";")
  message(FATAL_ERROR "CMAKE_OSX_ARCHITECTURES must name one architecture, but is \"${processor}\". "
                      "Build Octavo once per architecture and merge the libraries with lipo.")
elseif(processor MATCHES "^(aarch64|arm64|ARM64)$")
  target_sources(octavo_ops PRIVATE arm/features.cpp)
  target_compile_definitions(octavo_ops PRIVATE OCTAVO_ARM)
  # Scheduling before register allocation hoists a tile's loads until its accumulators spill.
  set(in_order $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  octavo_add_backend(arm/neon.cpp GNU ${in_order})
  octavo_add_backend(arm/neon_dot.cpp GNU ${in_order} -march=armv8.2-a+dotprod)
  octavo_add_backend(arm/neon_i8mm.cpp GNU ${in_order} -march=armv8.2-a+i8mm)
elseif(processor MATCHES "^(x86_64|x64|AMD64|amd64)$")
  option(OCTAVO_AVX_VNNI_AS_EVEX "For tests: build the avx-vnni kernels in their AVX-512 encoding" OFF)
  set(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
  target_sources(octavo_ops PRIVATE x86/features.cpp)
  target_compile_definitions(octavo_ops PRIVATE OCTAVO_X86)
  octavo_add_backend(pixels/avx2.cpp GNU -mavx2 MSVC /arch:AVX2)
  octavo_add_backend(x86/avx2.cpp GNU -mavx2 MSVC /arch:AVX2)
  octavo_add_backend(x86/avx512.cpp GNU ${avx512} MSVC /arch:AVX512)
  octavo_add_backend(x86/avx512_vnni.cpp GNU ${avx512} -mavx512vnni MSVC /arch:AVX512)
  octavo_add_backend(x86/avx512_vbmi.cpp GNU ${avx512} -mavx512vbmi MSVC /arch:AVX512)
  if(OCTAVO_AVX_VNNI_AS_EVEX)
    set_source_files_properties(x86/features.cpp PROPERTIES COMPILE_DEFINITIONS OCTAVO_AVX_VNNI_AS_EVEX)
    octavo_add_backend(x86/avx_vnni.cpp GNU ${avx512} -mavx512vnni)
  else()
    octavo_add_backend(x86/avx_vnni.cpp GNU -mavx2 -mavxvnni MSVC /arch:AVX2)
  endif()
endif()

if(OCTAVO_WITH_ONEDNN)
  add_subdirectory(onednn)
endif()
