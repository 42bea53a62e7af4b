// Small models for the tests of the API, the tools and the packages.
#pragma once

#include "format/graph.h"

namespace octavo::testing {

// Nearest-neighbor upsampling by `factor`, so the expected output is trivial to compute.
format::Graph make_nearest_model(int32_t channel_count, int32_t factor,
                                 format::ElementType type = format::ElementType::kFloat32);

// Returns the first three of its four channels, as a denoiser whose fourth is a noise level does.
format::Graph make_four_to_three_model();

// Two convolutions and a pixel shuffle. Without padding, the result loses 2 * factor pixels at each edge.
format::Graph make_upscaler_model(int32_t channel_count, int32_t factor, bool is_padded = true);

// Downsamples and upsamples by 4. With the skip connection, sizes must be multiples of 4; without, they are rounded up.
format::Graph make_autoencoder_model(bool has_skip_connection);

// Downsamples by 2 and by `stride`, then upsamples by both. The skip connection bypasses the `stride` level.
format::Graph make_pooling_model(int32_t stride, bool has_skip_connection);

// Runs for many seconds on a photo, for cancellation tests.
format::Graph make_slow_model(int layer_count = 30);

// Multiplies the image by its per-channel average.
format::Graph make_global_average_model();

// Blocks of 64 channels that each end in channel attention.
format::Graph make_attention_model(int block_count);

// Resizes by any ratio.
format::Graph make_resize_model(double ratio);

// Fixes the input size of `graph` to `size`, so that images run in overlapping tiles.
format::Graph make_tiled(format::Graph graph, format::Size size, format::ImageAxis geometry);

// Adds an input that multiplies the output: one factor per channel or, if `is_spatial`, one per sample.
format::Graph add_strength(format::Graph graph, bool is_spatial = false);

// Has two outputs: the input upsampled by 2, and an eight-channel feature map.
format::Graph make_two_output_model();

}  // namespace octavo::testing
