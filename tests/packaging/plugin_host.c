/* Loads two plug-ins that each embed Octavo into one namespace, runs them concurrently, then unloads one.
 * Usage: plugin_host NEAREST_X2.octavo FIRST.so SECOND.so */
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/examples/plugin.h"

enum { kImageSize = 300 };
static const char* model_path;
static _Thread_local int error_count;

static host_bitmap allocate_bitmap(int width, int height) {
  return (host_bitmap){calloc(height, 4 * (size_t)width), width, height, 4 * (ptrdiff_t)width};
}

static void run_sequentially(void* unused, int task_count, void (*task)(void*, int), void* argument) {
  for (int i = 0; i < task_count; ++i) task(argument, i);
}

static int report_progress(void* unused, float fraction_done) { return 1; }
static void count_error(const char* message) { ++error_count; }

static void* run_plugin_test(void* library) {
  const host_services host = {allocate_bitmap, run_sequentially, report_progress, count_error};
  filter_function* filter = (filter_function*)dlsym(library, "apply_filter");
  host_bitmap input = allocate_bitmap(kImageSize, kImageSize), output;
  /* Opaque, since the colors of transparent pixels are not preserved. */
  for (int i = 0; i < 4 * kImageSize * kImageSize; ++i) input.bgra[i] = (unsigned char)(i % 4 == 3 ? 255 : i % 251);
  assert(!filter(&host, "missing.octavo", input, &output) && error_count == 1);
  assert(filter(&host, model_path, input, &output) && output.width == 2 * kImageSize);
  for (int y = 0; y < output.height; ++y) {
    for (int x = 0; x < output.width; ++x) {
      assert(output.bgra[y * output.stride + 4 * x] == input.bgra[y / 2 * input.stride + 4 * (x / 2)]);
    }
  }
  free(input.bgra);
  free(output.bgra);
  return NULL;
}

int main(int argc, char** argv) {
  assert(argc == 4);
  model_path = argv[1];
  void* libraries[2];
  pthread_t threads[2];
  for (int i = 0; i < 2; ++i) libraries[i] = dlopen(argv[2 + i], RTLD_NOW | RTLD_GLOBAL);
  assert(libraries[0] && libraries[1]);
  for (int i = 0; i < 2; ++i) assert(pthread_create(&threads[i], NULL, run_plugin_test, libraries[i]) == 0);
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  assert(dlclose(libraries[0]) == 0);
  run_plugin_test(libraries[1]);
  return 0;
}
