// The OpenMP thread count is thread-local, so changing it does not affect the host application's other threads.
#include "ops/onednn/single_thread_scope.h"

#include <oneapi/dnnl/dnnl.h>

#include <initializer_list>

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
#ifndef _WIN32
#include <dlfcn.h>
#endif

// Declared here because Clang has no omp.h unless its own OpenMP library is installed.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);

namespace octavo::ops::onednn {
namespace {

struct OpenMpApi {
  int (*get_thread_count)() = omp_get_max_threads;
  void (*set_thread_count)(int) = omp_set_num_threads;
};

// A shared oneDNN may load a different OpenMP library from the one linked here, such as Intel's or LLVM's. Load order
// determines which one resolves its calls, so the thread count is set in both.
OpenMpApi find_onednn_openmp() {
#ifndef _WIN32
  Dl_info library_info{};
  void* library =
      dladdr(dnnl_version(), &library_info) == 0 ? nullptr : dlopen(library_info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) {
    const OpenMpApi openmp{reinterpret_cast<int (*)()>(dlsym(library, "omp_get_max_threads")),
                           reinterpret_cast<void (*)(int)>(dlsym(library, "omp_set_num_threads"))};
    dlclose(library);
    if (openmp.get_thread_count != nullptr && openmp.set_thread_count != nullptr) return openmp;
  }
#endif
  return {};
}

const OpenMpApi& get_openmp_library(int index) {
  static const OpenMpApi libraries[] = {{}, find_onednn_openmp()};
  return libraries[index];
}

}  // namespace

SingleThreadScope::SingleThreadScope() {
  for (const int i : {0, 1}) host_thread_counts_[i] = get_openmp_library(i).get_thread_count();
  for (const int i : {0, 1}) get_openmp_library(i).set_thread_count(1);
}

SingleThreadScope::~SingleThreadScope() {
  for (const int i : {0, 1}) get_openmp_library(i).set_thread_count(host_thread_counts_[i]);
}

}  // namespace octavo::ops::onednn
#else
octavo::ops::onednn::SingleThreadScope::SingleThreadScope() = default;
octavo::ops::onednn::SingleThreadScope::~SingleThreadScope() = default;
#endif
