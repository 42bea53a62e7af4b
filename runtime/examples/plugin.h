/* The plug-in interface of an example host application, which does not depend on Octavo. */
#ifndef EXAMPLE_PLUGIN_H
#define EXAMPLE_PLUGIN_H

#include <stddef.h>

typedef struct host_bitmap {
  unsigned char* bgra;
  int width;
  int height;
  ptrdiff_t stride;
} host_bitmap;

typedef struct host_services {
  host_bitmap (*new_bitmap)(int width, int height);
  void (*parallel_for)(void* unused, int count, void (*task)(void* argument, int index), void* argument);
  int (*progress)(void* unused, float done); /* 0 once the user has cancelled */
  void (*show_error)(const char* message);
} host_services;

/* A plug-in exports this as "apply_filter". Returns 0 on failure. */
typedef int filter_function(const host_services* host, const char* model_path, host_bitmap input, host_bitmap* result);

#endif
