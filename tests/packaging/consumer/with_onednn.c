#include <octavo/onednn.h>

int main(int argc, char** argv) {
  const octavo_model_options options = {NULL, octavo_onednn_fallback()};
  octavo_model* model = NULL;
  const int is_loaded = argc == 2 && options.fallback && octavo_model_load_file(argv[1], &options, &model) == OCTAVO_OK;
  octavo_model_free(model);
  return !is_loaded;
}
