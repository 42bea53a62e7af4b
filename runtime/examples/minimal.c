/* Upscales a binary PPM image: example-minimal MODEL.octavo IN.ppm OUT.ppm */
#include <octavo/octavo.h>
#include <stdio.h>
#include <stdlib.h>

static void require(int ok, const char* message) {
  if (!ok) fprintf(stderr, "%s\n", message), exit(1);
}

int main(int argc, char** argv) {
  octavo_model* model = NULL;
  octavo_context* context = NULL;
  octavo_image in = {.channels = OCTAVO_RGB, .type = OCTAVO_UINT8}, out = in;
  FILE* file = argc == 4 ? fopen(argv[2], "rb") : NULL; /* NOLINTNEXTLINE: six digits always fit an int */
  require(file && fscanf(file, "P6 %6d %6d 255%*c", &in.width, &in.height) == 2, "usage: MODEL IN.ppm OUT.ppm");
  require(!octavo_model_load_file(argv[1], NULL, &model), octavo_last_error());
  require(!octavo_model_output_size(model, in.width, in.height, &out.width, &out.height), octavo_last_error());
  const size_t in_pixels = (size_t)in.width * in.height, out_pixels = (size_t)out.width * out.height;
  in.data = malloc(in_pixels * 3), out.data = malloc(out_pixels * 3);
  require(in.data && out.data && fread(in.data, 3, in_pixels, file) == in_pixels, "cannot read the pixels");
  fclose(file);

  require(!octavo_context_create(model, NULL, &context), octavo_last_error());
  require(!octavo_run_image(context, &in, &out), octavo_last_error());

  file = fopen(argv[3], "wb");
  require(file && fprintf(file, "P6 %d %d 255\n", out.width, out.height) > 0, "cannot create the output");
  require(fwrite(out.data, 3, out_pixels, file) == out_pixels && !fclose(file), "cannot write the output");
  octavo_context_free(context), octavo_model_free(model), free(in.data), free(out.data);
}
