/* Octavo's C API. Load a model once, create one context per calling thread, and run arrays, images or video frames:
 *
 *   octavo_model_load_file -> octavo_context_create -> octavo_model_output_size -> octavo_run_image
 *
 * The caller allocates all inputs and outputs. No function aborts, throws or prints: a failure returns a status other
 * than OCTAVO_OK, and octavo_last_error() describes it. Strings are UTF-8. A zero-initialized options struct selects
 * the defaults. */
#ifndef OCTAVO_OCTAVO_H
#define OCTAVO_OCTAVO_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum octavo_status {
  OCTAVO_OK = 0,
  OCTAVO_INVALID_ARGUMENT, /* an invalid size, type, channel count or pointer */
  OCTAVO_INVALID_MODEL,    /* the file is not a model, is corrupt, or exceeds a limit */
  OCTAVO_UNSUPPORTED,      /* the request is valid, but this library version or processor does not support it */
  OCTAVO_OUT_OF_MEMORY,    /* the memory budget is too small, or an allocation failed */
  OCTAVO_IO_ERROR,
  OCTAVO_CANCELLED,
  OCTAVO_SYSTEM_ERROR /* a thread could not be started, or another unexpected failure */
} octavo_status;

/* Returns the cause of the calling thread's most recent failure, and the remedy. The string is valid until the next
 * failure on that thread. */
const char* octavo_last_error(void);
const char* octavo_version(void);

/* ---- Arrays ---- */

typedef enum octavo_type { OCTAVO_UINT8 = 0, OCTAVO_INT8, OCTAVO_UINT16, OCTAVO_FLOAT32 } octavo_type;
typedef enum octavo_layout { OCTAVO_NCHW = 0, OCTAVO_NHWC } octavo_layout;

#define OCTAVO_MAX_RANK 9

typedef struct octavo_shape {
  int32_t rank;
  int64_t dimensions[OCTAVO_MAX_RANK]; /* the batch comes first, if there is one */
} octavo_shape;

/* A contiguous array in the source model's layout and element type. Octavo never writes to an input's data. */
typedef struct octavo_tensor {
  void* data;
  octavo_type type;
  octavo_shape shape;
} octavo_tensor;

/* ---- Images ---- */

/* The channel order of an image. Alpha is straight, not premultiplied. If both the input and the output have alpha, the
 * color of fully transparent input pixels is ignored. An X channel is ignored in an input and written as opaque. */
typedef enum octavo_channels {
  OCTAVO_GREY = 0,
  OCTAVO_GREY_ALPHA,
  OCTAVO_RGB,
  OCTAVO_BGR,
  OCTAVO_RGBA,
  OCTAVO_BGRA,
  OCTAVO_RGBX,
  OCTAVO_BGRX
} octavo_channels;

/* An image in the caller's memory. Samples range over 0..255, 0..65535 or 0..1, depending on `type`, and are in native
 * byte order. Octavo never writes to an input's data. */
typedef struct octavo_image {
  void* data; /* the top left pixel */
  int32_t width;
  int32_t height;
  octavo_channels channels;
  octavo_type type;       /* OCTAVO_UINT8, OCTAVO_UINT16 or OCTAVO_FLOAT32 */
  ptrdiff_t row_stride;   /* bytes from one row to the next, negative for bottom-up images; 0 for contiguous rows */
  ptrdiff_t plane_stride; /* bytes from one channel's plane to the next; 0 for interleaved channels */
} octavo_image;

/* ---- Video frames ---- */

/* A subsampled chroma plane has half the width (4:2:2), or half the width and height (4:2:0), rounded up. */
typedef enum octavo_frame_format {
  OCTAVO_YUV420 = 0, /* planes of Y, Cb and Cr */
  OCTAVO_YUV422,
  OCTAVO_YUV444,
  OCTAVO_YUV400, /* grayscale: only the Y plane */
  OCTAVO_NV12    /* 4:2:0 with Cb and Cr interleaved in the second plane; P010 if `bits` is 10 */
} octavo_frame_format;

/* The coefficients of the conversion between YCbCr and RGB. */
typedef enum octavo_matrix { OCTAVO_MATRIX_BY_SIZE = 0, OCTAVO_BT601, OCTAVO_BT709, OCTAVO_BT2020 } octavo_matrix;

/* Returns the matrix that OCTAVO_MATRIX_BY_SIZE selects. As in video players, it is BT.709 if width >= 1280 or
 * height > 576, and BT.601 otherwise. */
octavo_matrix octavo_default_matrix(int32_t width, int32_t height);

/* The position of a subsampled chroma sample within its 2x2 or 2x1 pixels. */
typedef enum octavo_siting {
  OCTAVO_CHROMA_LEFT = 0, /* MPEG-2, H.264 and HEVC */
  OCTAVO_CHROMA_CENTRE,   /* JPEG */
  OCTAVO_CHROMA_TOP_LEFT  /* Ultra HD */
} octavo_siting;

/* A YCbCr video frame in the caller's memory. If all fields after `height` are zero, it is 4:2:0, 8-bit and limited
 * range. Octavo never writes to an input's planes. */
typedef struct octavo_frame {
  void* planes[3];      /* the top left sample of each plane that the format has */
  ptrdiff_t strides[3]; /* bytes from one row to the next; 0 for contiguous rows */
  int32_t width;
  int32_t height;
  octavo_frame_format format;
  /* Bits per sample: 8 to 16, or 0 for 8. A sample of more than 8 bits is stored in the low bits of a uint16_t, or in
   * the high bits for OCTAVO_NV12. */
  int32_t bits;
  int32_t full_range; /* 0 for limited range (black 16 and white 235 at 8 bits), nonzero for full range */
  octavo_matrix matrix;
  octavo_siting siting;
} octavo_frame;

/* ---- Models: immutable, so any number of threads may share one ---- */

typedef struct octavo_model octavo_model;
typedef struct octavo_fallback octavo_fallback;

typedef struct octavo_model_options {
  const char* isa;                 /* an instruction set such as "avx2" or "portable"; NULL for the best available */
  const octavo_fallback* fallback; /* from octavo/onednn.h, or NULL */
} octavo_model_options;

/* Returns the name of the `index`-th instruction set that this processor supports, slowest first, or NULL if `index` is
 * out of range. */
const char* octavo_available_isa(size_t index);

/* Load a .octavo model into `*model`, which the caller releases with octavo_model_free. `options` may be NULL. `bytes`
 * needs no alignment and may be freed after the call. */
octavo_status octavo_model_load_file(const char* path, const octavo_model_options* options, octavo_model** model);
octavo_status octavo_model_load_memory(const void* bytes, size_t size, const octavo_model_options* options,
                                       octavo_model** model);
/* Contexts created from the model remain valid. `model` may be NULL. */
void octavo_model_free(octavo_model* model);

/* The kind of array that a port (a model input or output) has. */
typedef enum octavo_form {
  OCTAVO_FORM_IMAGE = 0, /* four dimensions: batch, height, width and channels, ordered by the port's layout */
  OCTAVO_FORM_BATCHED,   /* a batch and any other dimensions, such as a latent vector or a detector's boxes */
  OCTAVO_FORM_UNBATCHED  /* no batch dimension: one array for all batch items, such as a denoising strength */
} octavo_form;

/* The strings in the next three structs are valid until the model is freed. Names come from the model file and are not
 * escaped. */
typedef struct octavo_model_info {
  const char* name;
  const char* isa;     /* the instruction set in use */
  size_t inputs;       /* the number of inputs */
  size_t outputs;      /* the number of outputs */
  size_t layers;       /* the number of layers */
  int64_t weights;     /* the number of weights */
  size_t weight_bytes; /* the memory size of the weights, as packed for the kernels */
} octavo_model_info;

typedef struct octavo_port_info {
  const char* name;
  octavo_type type;
  octavo_layout layout;
  int32_t channels;
  int32_t fixed_width; /* for an input: the only array width and height that the model accepts, or 0 for any */
  int32_t fixed_height;
  float scale; /* for an integer port: real value = (element - zero_point) * scale */
  int32_t zero_point;
  octavo_form form;
  octavo_shape shape; /* for an input whose form is not OCTAVO_FORM_IMAGE; a batch dimension is given as 1 */
} octavo_port_info;

typedef struct octavo_layer_info {
  const char* name;
  const char* operation;
  const char* kernel;
  int32_t channels;
} octavo_layer_info;

/* Fill `info`. `index` must be less than the corresponding count in octavo_model_info. */
octavo_status octavo_model_describe(const octavo_model* model, octavo_model_info* info);
octavo_status octavo_model_input(const octavo_model* model, size_t index, octavo_port_info* info);
octavo_status octavo_model_output(const octavo_model* model, size_t index, octavo_port_info* info);
octavo_status octavo_model_layer(const octavo_model* model, size_t index, octavo_layer_info* info);

/* Sets `*description` to one human-readable line that states how image samples map to the model's input and output
 * values, or why the model cannot run images. The string is valid until the model is freed. */
octavo_status octavo_model_pictures(const octavo_model* model, const char** description);

/* Computes the output shapes of octavo_run for the given input shapes. Each array has one element per port. */
octavo_status octavo_model_output_shapes(const octavo_model* model, const octavo_shape* inputs, size_t input_count,
                                         octavo_shape* outputs, size_t output_count);
/* Computes the output size of octavo_run_image, octavo_run_frame and octavo_run_stream for the given input size,
 * unless the context has a scale or an output size. */
octavo_status octavo_model_output_size(const octavo_model* model, int32_t width, int32_t height, int32_t* output_width,
                                       int32_t* output_height);

/* ---- Contexts: a context owns threads and working memory, and serves one call at a time ---- */

typedef struct octavo_context octavo_context;

/* Runs Octavo's tasks on the application's thread pool. It must call task(argument, i) once for each i in [0, count),
 * on any threads and in any order, and return when all calls have returned. Tasks never wait for each other. */
typedef void (*octavo_parallel_for)(void* user, int32_t count, void (*task)(void* argument, int i), void* argument);

typedef struct octavo_context_options {
  int32_t threads; /* the maximum thread count, including the calling thread; 0 for octavo_default_threads() */
  /* A hard limit on working memory, in bytes. The model and the caller's buffers are not included. 0 selects 96 MiB
   * per two threads, or more if that makes the run much faster. */
  size_t memory_budget;
  octavo_parallel_for parallel_for; /* NULL makes the context start its own threads */
  void* parallel_for_user;          /* passed to parallel_for as `user` */
} octavo_context_options;

/* Returns the number of processors that the affinity mask and the container's CPU quota allow. */
int32_t octavo_default_threads(void);

/* Creates `*context`, which the caller releases with octavo_context_free. `options` may be NULL. */
octavo_status octavo_context_create(const octavo_model* model, const octavo_context_options* options,
                                    octavo_context** context);
/* `context` may be NULL. */
void octavo_context_free(octavo_context* context);

/* A progress callback. `done` is the completed fraction: 0 in the first call, 1 in the last, and non-decreasing in the
 * calls every few milliseconds between them. Calls come from any worker thread, but never concurrently. Returning 0
 * stops the run, or the planning before it, with OCTAVO_CANCELLED. Setting a NULL callback removes it. */
typedef int (*octavo_progress)(void* user, float done);
octavo_status octavo_context_set_progress(octavo_context* context, octavo_progress progress, void* user);

/* Temporary storage, such as a file, for the tensors that a global pool or norm retains and that do not fit in memory.
 * A run uses it only if that is much faster than recomputing them, and reads only bytes that it has written. Worker
 * threads call the functions concurrently. Each returns NULL on success. Otherwise the run fails with OCTAVO_IO_ERROR
 * and the returned message, which must remain valid until the run returns. */
typedef struct octavo_storage {
  const char* (*write)(void* user, uint64_t offset, const void* data, size_t size);
  const char* (*read)(void* user, uint64_t offset, void* data, size_t size);
  void* user;
} octavo_storage;
/* Copies `storage`. NULL removes it. */
octavo_status octavo_context_set_storage(octavo_context* context, const octavo_storage* storage);

/* Limits the total working memory of several contexts to the default budget's maximum, which is two thirds of the
 * available memory. A call waits while the other contexts' calls leave too little, and frees a large workspace when it
 * returns. So a callback must not run another context that has the same shared budget. */
typedef struct octavo_shared_budget octavo_shared_budget;
octavo_status octavo_shared_budget_create(octavo_shared_budget** budget);
/* `budget` may be NULL, and contexts may still use it. */
void octavo_shared_budget_free(octavo_shared_budget* budget);
/* NULL removes the context's shared budget. */
octavo_status octavo_context_set_shared_budget(octavo_context* context, const octavo_shared_budget* budget);

/* Selects how a model with one input channel and one output channel processes a color image when the output is also in
 * color. Has no effect on other runs. */
typedef enum octavo_colour {
  OCTAVO_COLOUR_DEFAULT = 0, /* the mode stored at conversion; if none, each channel if the model preserves the size */
  OCTAVO_COLOUR_LUMA,        /* runs the model on the luma, and resizes the chroma bilinearly */
  OCTAVO_COLOUR_EACH_CHANNEL /* runs the model on red, green and blue separately */
} octavo_colour;
octavo_status octavo_context_set_colour(octavo_context* context, octavo_colour colour);

/* The next four settings apply to image, region, stream and frame runs, but not to octavo_run and octavo_run_mixed. */

/* Selects how alpha is resized, unless the model has a channel for it. */
typedef enum octavo_alpha {
  OCTAVO_ALPHA_BILINEAR = 0,
  OCTAVO_ALPHA_MODEL /* runs the model on alpha too, which gives sharper edges and takes up to twice the time */
} octavo_alpha;
octavo_status octavo_context_set_alpha(octavo_context* context, octavo_alpha alpha);

/* Selects what the model sees beyond the edges of the image. */
typedef enum octavo_border {
  OCTAVO_BORDER_DEFAULT = 0, /* the model's own padding */
  OCTAVO_BORDER_WRAP         /* the opposite edge, so that a texture stays seamless; a stream buffers all its input */
} octavo_border;
octavo_status octavo_context_set_border(octavo_context* context, octavo_border border);

/* Resample the model's result with a Lanczos filter as its rows are produced, either to `scale` times the size of the
 * input, rounded to the nearest pixel, or to `width` by `height` pixels. If one of those two is 0, it preserves the
 * aspect ratio. Each call replaces the previous one of either function; all zeros restore the model's own size. */
octavo_status octavo_context_set_scale(octavo_context* context, double scale);
octavo_status octavo_context_set_output_size(octavo_context* context, int32_t width, int32_t height);

/* Like octavo_model_output_size, with the context's scale or output size applied. */
octavo_status octavo_context_output_size(const octavo_context* context, int32_t width, int32_t height,
                                         int32_t* output_width, int32_t* output_height);

typedef struct octavo_memory {
  size_t planned; /* the bytes that the run would use under the context's budget; 0 if the budget is too small */
  size_t minimum; /* the minimum memory_budget for this run, in bytes */
  float slowdown; /* estimated time under the context's budget / time under the default; 0 if the budget is too small */
} octavo_memory;

/* Compute the working memory of octavo_run, or of octavo_run_image on a color image, without allocating it. With
 * resampling or OCTAVO_ALPHA_MODEL, it is that of a float RGBA image, which needs the most. */
octavo_status octavo_query_memory(const octavo_context* context, const octavo_shape* inputs, size_t input_count,
                                  octavo_memory* memory);
octavo_status octavo_query_image_memory(const octavo_context* context, int32_t width, int32_t height,
                                        octavo_memory* memory);

/* ---- Running. Outputs must not overlap inputs or each other ---- */

/* Runs the model on arrays. `inputs` and `outputs` have one element per port, in the source model's order. Like every
 * run function except octavo_run_stream, it allocates nothing if the sizes equal those of the previous call. */
octavo_status octavo_run(octavo_context* context, const octavo_tensor* inputs, size_t input_count,
                         const octavo_tensor* outputs, size_t output_count);

/* Runs the model on an image and writes its first output to `output`, whose size must be that from
 * octavo_context_output_size. The two images may differ in channels, type and layout. For a model with several inputs,
 * call octavo_context_bind_inputs first. */
octavo_status octavo_run_image(octavo_context* context, const octavo_image* input, const octavo_image* output);

/* Like octavo_run_image, but computes only the region of the result that has its top left pixel at (x, y) and the size
 * of `output`. The bytes equal those of the same region in the full result. */
octavo_status octavo_run_region(octavo_context* context, const octavo_image* input, const octavo_image* output,
                                int32_t x, int32_t y);

/* Like octavo_run_image, for a video frame. A model with one input channel and one output channel runs on the Y plane,
 * and the chroma is resized. The two frames may differ in every field. */
octavo_status octavo_run_frame(octavo_context* context, const octavo_frame* input, const octavo_frame* output);

/* An array or an image. Exactly one of the two pointers is non-NULL. */
typedef struct octavo_buffer {
  const octavo_tensor* tensor;
  const octavo_image* image;
} octavo_buffer;

/* Sets the additional inputs, such as a strength or a mask, for subsequent image, region, frame and stream runs.
 * `inputs` has one buffer per model input; in the one that stands for the image, both pointers are NULL. An
 * `input_count` of 0 unbinds them. The structs are copied, but the data is read in every run and must stay valid. An
 * input with a height and width must have the size of the image, and is padded and tiled with it. */
octavo_status octavo_context_bind_inputs(octavo_context* context, const octavo_buffer* inputs, size_t input_count);

/* Like octavo_run with a batch size of 1, but any input or output may be an image, such as a detector's input. Converts
 * the pixels and transfers alpha and chroma from the input image to each output image, but does not pad or tile. */
octavo_status octavo_run_mixed(octavo_context* context, const octavo_buffer* inputs, size_t input_count,
                               const octavo_buffer* outputs, size_t output_count);

/* An image that is read and written row by row. Each callback is called once per row, from top to bottom, on the
 * calling thread, with interleaved channels: read_row fills `pixels`, and write_row consumes them. Returning 0 stops
 * the run with OCTAVO_CANCELLED. */
typedef struct octavo_stream {
  int32_t width; /* of the input */
  int32_t height;
  octavo_channels input_channels;
  octavo_type input_type;
  octavo_channels output_channels;
  octavo_type output_type;
  int (*read_row)(void* user, int32_t y, void* pixels);
  int (*write_row)(void* user, int32_t y, const void* pixels);
  void* user;
} octavo_stream;

/* Produces the same bytes as octavo_run_image, but buffers only the rows that it needs, which count as working memory.
 */
octavo_status octavo_run_stream(octavo_context* context, const octavo_stream* stream);

/* ---- Describing a run without executing it ---- */

/* Each function calls `print` once, with a human-readable description of the phases, tiles, ring buffers, recomputation
 * and memory. The format may change between releases. The stream's callbacks are not called. */
typedef void (*octavo_print)(void* user, const char* text);
octavo_status octavo_describe_plan(const octavo_context* context, const octavo_shape* inputs, size_t input_count,
                                   octavo_print print, void* user);
octavo_status octavo_describe_stream_plan(const octavo_context* context, const octavo_stream* stream,
                                          octavo_print print, void* user);

/* ---- Statistics of the context's most recent run ---- */

typedef struct octavo_run_stats {
  size_t working_bytes;
  int32_t threads;
  int64_t multiply_adds;    /* for one batch item, counted as direct convolutions */
  int64_t plan_nanoseconds; /* the time that planning took, in this run or the earlier one whose plan it reused */
  int64_t
      input_nanoseconds; /* this, output_nanoseconds and a layer's time are summed over threads; 0 unless profiling */
  int64_t output_nanoseconds;
} octavo_run_stats;

typedef struct octavo_layer_stats {
  int32_t width;
  int32_t height;
  int64_t multiply_adds;
  int64_t nanoseconds;
} octavo_layer_stats;

/* A nonzero `enabled` makes subsequent runs measure the time of each layer. */
octavo_status octavo_context_set_profiling(octavo_context* context, int enabled);
octavo_status octavo_context_run_stats(const octavo_context* context, octavo_run_stats* stats);
octavo_status octavo_context_layer_stats(const octavo_context* context, size_t layer, octavo_layer_stats* stats);

#ifdef __cplusplus
}
#endif

#endif /* OCTAVO_OCTAVO_H */
