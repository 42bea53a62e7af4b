#include "converter/calibrate/crops.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <map>

#include "converter/source/attributes.h"
#include "format/error.h"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::calibrate {
namespace {

constexpr int kCandidateWindowCount = 3;
constexpr int32_t kMaxDecodeThreads = 8;  // each has one decoded example in memory

// Symmetric padding, for a source that is smaller than the window.
int32_t mirror_position(int32_t position, int32_t size) {
  assert(position >= 0 && size > 0);
  const int32_t offset = position % (2 * size);
  return offset < size ? offset : 2 * size - 1 - offset;
}

struct CropWindow {
  Size origin;
  Size size;
};

Image read_window(const ExampleSource& source, int32_t channel_count, const CropWindow& window) {
  Image image(window.size, channel_count);
  for (int32_t y = 0; y < window.size.y; ++y) {
    for (int32_t x = 0; x < window.size.x; ++x) {
      source.read_pixel(mirror_position(window.origin.y + y, source.size.y),
                        mirror_position(window.origin.x + x, source.size.x), image.pixel(y, x));
    }
  }
  if (!std::all_of(image.values.begin(), image.values.end(), [](float value) { return std::isfinite(value); })) {
    throw Error(ErrorKind::kInvalidArgument,
                source::quote_name(source.name) + " contains NaN or infinity; remove it from the examples");
  }
  return image;
}

double compute_gradient_energy(const Image& image) {
  double sum = 0;
  for (const size_t stride : {size_t{1} * image.channel_count, size_t{1} * image.size.x * image.channel_count}) {
    for (size_t i = stride; i < image.values.size(); ++i) {
      const double difference = image.values[i] - image.values[i - stride];
      sum += difference * difference;
    }
  }
  return sum;
}

// The one with the maximum gradient energy among a few random windows. With `may_zoom` it covers a multiple of `size`.
CropWindow choose_window(const ExampleSource& source, int32_t channel_count, Size size, bool may_zoom, Random& random) {
  if (may_zoom) {
    const float max_zoom = std::min(1.F * source.size.y / size.y, 1.F * source.size.x / size.x);
    const float zoom = random.draw_uniform(1, std::clamp(std::min(max_zoom, std::max(3.F, max_zoom / 8)), 1.F, 8.F));
    size = {static_cast<int32_t>(size.y * zoom), static_cast<int32_t>(size.x * zoom)};
  }
  const auto choose_offset = [&](int32_t max_offset) {
    return static_cast<int32_t>(random.draw_index(std::max(max_offset, 0) + 1));
  };
  CropWindow best_window;
  double max_energy = -1;
  for (int candidate = 0; candidate < kCandidateWindowCount; ++candidate) {
    const CropWindow window{{choose_offset(source.size.y - size.y), choose_offset(source.size.x - size.x)}, size};
    const double energy = compute_gradient_energy(read_window(source, channel_count, window));
    if (energy <= max_energy) continue;
    max_energy = energy;
    best_window = window;
  }
  return best_window;
}

// An alpha channel gets the values of the green channel, so that it is not constant.
ExampleSource make_generated_source(const std::shared_ptr<const Image>& rgb, const ImageMapping& mapping) {
  const auto read_pixel = [rgb, &mapping](int32_t y, int32_t x, float* values) {
    const float* pixel = rgb->pixel(y, x);
    mapping.convert_pixel({pixel[0], pixel[1], pixel[2], pixel[1]}, values);
  };
  return {"a generated image", rgb->size, true, read_pixel};
}

// Writes one tile of one crop, for all inputs.
class TileWriter {
 public:
  TileWriter(const Examples& examples, const CropSpec& crop_spec, size_t tile_index)
      : examples_(examples),
        crop_(crop_spec),
        tile_index_(static_cast<int32_t>(tile_index)),
        tiles_per_row_(static_cast<int32_t>(std::lround(std::sqrt(crop_spec.tiles.size())))),
        spatial_inputs_(find_spatial_inputs(crop_spec.sizes)),
        random_(crop_spec.tiles[tile_index].seed) {
    assert(tiles_per_row_ * tiles_per_row_ == std::ssize(crop_spec.tiles));
  }

  void write_tile(std::vector<ExampleSource> sources, const std::vector<std::shared_ptr<Image>>& canvases) {
    for (size_t input_index = 0; input_index < sources.size() && tile_index_ == 0; ++input_index) {
      if (count_pixels(crop_.sizes[input_index]) > 1) continue;
      *canvases[input_index] =
          read_window(sources[input_index], examples_.input_channel_counts[input_index], {{}, {1, 1}});
    }
    if (spatial_inputs_.empty()) return;

    const TileSpec& tile = crop_.tiles[tile_index_];
    const size_t first_input_index = spatial_inputs_[0];
    const bool is_augmented = tile.augmentation != Augmentation::kNone;
    CropWindow first_window{{}, get_tile_size(first_input_index)};
    if (tile.content) {
      const auto rgb = std::make_shared<const Image>(generate_image(*tile.content, first_window.size, tile.seed));
      sources.resize(canvases.size());
      for (const size_t input_index : spatial_inputs_) {
        sources[input_index] = make_generated_source(rgb, *examples_.input_mappings[input_index]);
      }
    } else {
      first_window = choose_window(sources[first_input_index], canvases[first_input_index]->channel_count,
                                   first_window.size, is_augmented, random_);
    }
    for (const size_t input_index : spatial_inputs_) {
      const CropWindow window =
          input_index == first_input_index ? first_window : find_matching_window(first_window, sources, input_index);
      Image image = read_window(sources[input_index], canvases[input_index]->channel_count, window);
      if (is_augmented) {
        const ImageMapping& mapping = *examples_.input_mappings[input_index];
        Random shared_random(~tile.seed);
        mapping.normalize_values(image);
        image = augment_image(image, get_tile_size(input_index), tile.augmentation, shared_random);
        mapping.denormalize_values(image);
      }
      paste_tile(image, *canvases[input_index]);
    }
  }

 private:
  Size get_tile_size(size_t input_index) const {
    const Size size = crop_.sizes[input_index];
    return {(size.y + tiles_per_row_ - 1) / tiles_per_row_, (size.x + tiles_per_row_ - 1) / tiles_per_row_};
  }

  // The corresponding window in another input. An image that is used for several frames is translated between them.
  CropWindow find_matching_window(const CropWindow& first_window, const std::vector<ExampleSource>& sources,
                                  size_t input_index) {
    if (!examples_.is_paired) {
      const auto shift_position = [&](int32_t start) {
        return start + static_cast<int32_t>(random_.draw_index(std::min(first_window.size.x / 4, 16) + 1));
      };
      return {{shift_position(first_window.origin.y), shift_position(first_window.origin.x)}, first_window.size};
    }
    const Size first_size = sources[spatial_inputs_[0]].size;
    const Size input_size = sources[input_index].size;
    return {{static_cast<int32_t>(int64_t{first_window.origin.y} * input_size.y / first_size.y),
             static_cast<int32_t>(int64_t{first_window.origin.x} * input_size.x / first_size.x)},
            get_tile_size(input_index)};
  }

  void paste_tile(const Image& tile, Image& canvas) const {
    const int32_t top = tile_index_ / tiles_per_row_ * tile.size.y;
    const int32_t left = tile_index_ % tiles_per_row_ * tile.size.x;
    const size_t row_length = size_t{1} * std::min(tile.size.x, canvas.size.x - left) * canvas.channel_count;
    for (int32_t y = 0; y < std::min(tile.size.y, canvas.size.y - top); ++y) {
      std::copy_n(tile.pixel(y, 0), row_length, canvas.pixel(top + y, left));
    }
  }

  const Examples& examples_;
  const CropSpec& crop_;
  int32_t tile_index_;
  int32_t tiles_per_row_;
  std::vector<size_t> spatial_inputs_;
  Random random_;
};

}  // namespace

std::vector<size_t> find_spatial_inputs(const std::vector<Size>& sizes) {
  std::vector<size_t> inputs;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (count_pixels(sizes[i]) > 1) inputs.push_back(i);
  }
  return inputs;
}

std::vector<Batch> make_crops(const Examples& examples, const std::vector<CropSpec>& specs, int32_t thread_count) {
  std::vector<Batch> batches(examples.input_channel_counts.size());
  std::vector<std::vector<std::shared_ptr<Image>>> canvases(specs.size());
  // One task for each example, and one for each tile that needs none.
  std::vector<std::vector<std::pair<size_t, size_t>>> tasks;
  std::map<size_t, size_t> task_by_example;
  for (size_t crop_index = 0; crop_index < specs.size(); ++crop_index) {
    for (size_t input_index = 0; input_index < batches.size(); ++input_index) {
      canvases[crop_index].push_back(
          std::make_shared<Image>(specs[crop_index].sizes[input_index], examples.input_channel_counts[input_index]));
      batches[input_index].push_back(canvases[crop_index].back());
    }
    for (size_t tile_index = 0; tile_index < specs[crop_index].tiles.size(); ++tile_index) {
      const std::optional<size_t> example_index = specs[crop_index].tiles[tile_index].example_index;
      const size_t task_index =
          example_index ? task_by_example.try_emplace(*example_index, tasks.size()).first->second : tasks.size();
      if (task_index == tasks.size()) tasks.emplace_back();
      tasks[task_index].emplace_back(crop_index, tile_index);
    }
  }
  tool::parallel_for(std::min(thread_count, kMaxDecodeThreads), tasks.size(), [&](size_t task_index) {
    const auto& tiles = tasks[task_index];
    const std::optional<size_t> example_index = specs[tiles[0].first].tiles[tiles[0].second].example_index;
    const std::vector<ExampleSource> sources =
        example_index ? examples.read_example(*example_index) : std::vector<ExampleSource>();
    for (const auto& [crop_index, tile_index] : tiles)
      TileWriter(examples, specs[crop_index], tile_index).write_tile(sources, canvases[crop_index]);
  });
  return batches;
}

}  // namespace octavo::calibrate
