#include "converter/calibrate/dataset.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/calibrate/crops.h"
#include "format/error.h"

namespace octavo::calibrate {
namespace {

constexpr size_t kExamplesPerValidationExample = 5;
constexpr size_t kMaxValidationImageCount = 8;
constexpr size_t kMaxValidationVectorCount = 200;
constexpr size_t kMaxTrainingExampleCount = 1000;
constexpr size_t kFullImageCount = 16;
constexpr size_t kMinPixelCount = 64 * 64;
// Where only a few large crops fit the budget, each is a mosaic, so that all kinds of content occur.
constexpr size_t kMinTileCount = 64;
constexpr int32_t kMinTileExtent = 48;
// The error of rounded weights grows with the signal, so it is largest on text, which is all sharp edges.
constexpr double kTextFitWeight = 5;
constexpr uint64_t kFirstValidationSeed = uint64_t{1} << 32;

enum class Origin : uint8_t { kExample, kAugmented, kGenerated };

constexpr Origin kOriginCycle[] = {Origin::kExample,   Origin::kGenerated, Origin::kAugmented,
                                   Origin::kGenerated, Origin::kExample,   Origin::kGenerated};
constexpr Augmentation kAugmentationCycle[] = {Augmentation::kHighContrast, Augmentation::kPosterize,
                                               Augmentation::kHighContrast, Augmentation::kLineArt};
// Text and flat colors set most of the ranges, and their extremes depend on the pair of colors, so they recur most.
constexpr ContentKind kContentCycle[] = {
    ContentKind::kText,       ContentKind::kFlatColors, ContentKind::kLineArt,    ContentKind::kText,
    ContentKind::kFlatColors, ContentKind::kText,       ContentKind::kHalftone,   ContentKind::kJpeg,
    ContentKind::kText,       ContentKind::kFlatColors, ContentKind::kGradient,   ContentKind::kNoise,
    ContentKind::kLineArt,    ContentKind::kDark,       ContentKind::kFlatColors, ContentKind::kBright};

template <class Sequence>
auto get_cyclic_element(const Sequence& sequence, size_t index) {
  assert(std::size(sequence) > 0);
  return sequence[index % std::size(sequence)];
}

[[noreturn]] void throw_invalid_examples(const std::string& message) {
  throw Error(ErrorKind::kInvalidArgument, message);
}

// Reads at most about 256x256 evenly spaced pixels of each of a few examples.
Interval sample_value_range(const Examples& examples, size_t input_index) {
  constexpr size_t kMaxExampleCount = 8;
  const size_t count = std::min(examples.count, kMaxExampleCount);
  std::vector<double> lows;
  std::vector<double> highs;
  std::vector<float> values(examples.input_channel_counts[input_index]);
  for (size_t i = 0; i < count; ++i) {
    const ExampleSource source = examples.read_example(i * examples.count / count)[input_index];
    Interval range{HUGE_VAL, -HUGE_VAL};
    for (int32_t y = 0; y < source.size.y; y += source.size.y / 256 + 1) {
      for (int32_t x = 0; x < source.size.x; x += source.size.x / 256 + 1) {
        source.read_pixel(y, x, values.data());
        for (const double value : values) range = {std::min(range.low, value), std::max(range.high, value)};
      }
    }
    lows.push_back(range.low);
    highs.push_back(range.high);
  }
  // Leaves out the most extreme example where there are enough, as it may be an outlier.
  return {find_quantile(lows, 0.2), find_quantile(highs, 0.8)};
}

class DatasetBuilder {
 public:
  DatasetBuilder(const Examples& examples, const SizeFinder& size_finder, const Workload& workload,
                 const DatasetOptions& options)
      : examples_(examples),
        size_finder_(size_finder),
        workload_(workload),
        options_(options),
        budget_(choose_budget(workload)),
        spatial_inputs_(find_spatial_inputs(workload.crop_sizes)) {}

  Dataset build_dataset() {
    split_examples();
    const bool accepts_generated_images = can_generate_inputs();
    if (examples_.count == 0 && !accepts_generated_images) {
      throw_invalid_examples(
          "--quantize cannot generate inputs that differ in size. Give --calibrate a directory with the subdirectories "
          "0, 1, ..., one for each input");
    }
    is_mixed_ = accepts_generated_images && options_.adds_synthetic_crops;
    add_crops();
    dataset_.crop_count = specs_.size();
    if (options_.adds_full_images && !spatial_inputs_.empty()) add_full_images();
    dataset_.inputs = make_crops(examples_, specs_, options_.thread_count);
    dataset_.training_example_count = std::min(training_examples_.size(), example_tile_count_);
    dataset_.validation_example_count = validation_examples_.size();
    check_not_blank();
    add_example_validation();
    if (accepts_generated_images) add_generated_validation();
    return std::move(dataset_);
  }

 private:
  Size get_crop_size() const {
    assert(!spatial_inputs_.empty());
    return workload_.crop_sizes[spatial_inputs_[0]];
  }

  bool has_one_spatial_size() const {
    const auto has_crop_size = [&](size_t input_index) { return workload_.crop_sizes[input_index] == get_crop_size(); };
    return !spatial_inputs_.empty() && std::all_of(spatial_inputs_.begin(), spatial_inputs_.end(), has_crop_size);
  }

  void split_examples() {
    if (examples_.count == 0) return;
    if (examples_.count == 1) {
      throw_invalid_examples(
          "too few images to calibrate on: found 1, but at least 2 are needed, as some only validate the result. Give "
          "10 or more that are like those the model will see, or use --quantize, which needs none");
    }
    const auto max_count_in_budget = static_cast<size_t>(budget_.validation_pixel_count / workload_.pixel_count);
    const size_t max_count = spatial_inputs_.empty() ? kMaxValidationVectorCount : kMaxValidationImageCount;
    const size_t validation_count = std::max<size_t>(
        std::min({examples_.count / kExamplesPerValidationExample, max_count, max_count_in_budget}), 1);
    for (size_t i = 0; i < examples_.count; ++i) {
      const bool is_validation = (i + 1) * validation_count / examples_.count > validation_examples_.size();
      (is_validation ? validation_examples_ : training_examples_).push_back(i);
    }
    // Neighboring files are often alike, and the weight fit takes only the first crops.
    Random random(0);
    for (size_t i = 1; i < training_examples_.size(); ++i) {
      std::swap(training_examples_[i], training_examples_[random.draw_index(i + 1)]);
    }
    training_examples_.resize(std::min(training_examples_.size(), kMaxTrainingExampleCount));
  }

  // Paired inputs, such as an image and its mask, cannot be generated, because their relation is unknown.
  bool can_generate_inputs() const {
    if (!has_one_spatial_size() || (examples_.is_paired && spatial_inputs_.size() > 1)) return false;
    const auto has_mapping = [&](size_t input_index) { return examples_.input_mappings[input_index].has_value(); };
    if (!std::all_of(spatial_inputs_.begin(), spatial_inputs_.end(), has_mapping)) return false;
    const size_t input_index = spatial_inputs_[0];
    if (examples_.count == 0 || examples_.read_example(0)[input_index].is_image) return true;
    // Arrays count as images if their values are those of an image, which may be dark or noisy.
    const ImageMapping& mapping = *examples_.input_mappings[input_index];
    const Interval values = sample_value_range(examples_, input_index);
    const auto normalize_value = [&](double value) { return (value - mapping.offset[0]) / mapping.gain[0]; };
    return normalize_value(values.low) > -0.25 && normalize_value(values.high) > 0.1 &&
           normalize_value(values.high) < 1.25;
  }

  TileSpec make_tile(Origin origin) {
    const uint64_t seed = tile_count_++;
    if (origin == Origin::kGenerated)
      return make_generated_tile(get_cyclic_element(kContentCycle, generated_count_++), seed);
    if (examples_.count == 0) return make_generated_tile(ContentKind::kNatural, seed);
    if (origin == Origin::kExample)
      return {get_cyclic_element(training_examples_, example_tile_count_++), {}, {}, seed};
    const size_t index = augmented_count_++;
    // The example index advances once more after each cycle, so that every example gets every augmentation.
    return {get_cyclic_element(training_examples_, index + index / std::size(kAugmentationCycle)),
            {},
            get_cyclic_element(kAugmentationCycle, index),
            seed};
  }

  TileSpec make_generated_tile(ContentKind content, uint64_t seed) const {
    const bool needs_example = spatial_inputs_.size() < workload_.crop_sizes.size();
    return {
        needs_example ? std::optional(get_cyclic_element(training_examples_, seed)) : std::nullopt, content, {}, seed};
  }

  void add_spec(CropSpec spec) {
    const auto is_synthetic = [](const TileSpec& tile) {
      return tile.content || tile.augmentation != Augmentation::kNone;
    };
    dataset_.is_synthetic.push_back(std::any_of(spec.tiles.begin(), spec.tiles.end(), is_synthetic));
    dataset_.fit_weights.push_back(spec.tiles[0].content == ContentKind::kText ? kTextFitWeight : 1);
    specs_.push_back(std::move(spec));
  }

  size_t count_tiles_per_crop() const {
    if (!has_one_spatial_size()) return 1;
    const size_t max_tiles_per_row = std::min(get_crop_size().y, get_crop_size().x) / kMinTileExtent;
    size_t tiles_per_row = 1;
    while (budget_.range_crop_count * tiles_per_row * tiles_per_row < kMinTileCount &&
           tiles_per_row < max_tiles_per_row)
      ++tiles_per_row;
    return tiles_per_row * tiles_per_row;
  }

  void add_crops() {
    const size_t tiles_per_crop = count_tiles_per_crop();
    const auto has_unused_examples = [&] {
      return example_tile_count_ < training_examples_.size() && specs_.size() < budget_.max_range_crop_count;
    };
    while (specs_.size() < budget_.range_crop_count || has_unused_examples()) {
      // A crop is discarded as a unit, so it mixes origins only if there are fewer crops than kOriginCycle has.
      const bool has_one_origin_per_crop = budget_.fit_crop_count >= std::size(kOriginCycle);
      const bool is_mixed = is_mixed_ && specs_.size() < budget_.range_crop_count;
      CropSpec spec{workload_.crop_sizes};
      while (spec.tiles.size() < tiles_per_crop) {
        const size_t position = has_one_origin_per_crop ? specs_.size() : tile_count_;
        spec.tiles.push_back(make_tile(is_mixed ? get_cyclic_element(kOriginCycle, position) : Origin::kExample));
      }
      add_spec(std::move(spec));
    }
  }

  // The sizes for a window of at most about `max_pixel_count` pixels in an image of `size`, and at least a crop.
  std::vector<Size> find_window_sizes(Size size, double max_pixel_count) const {
    const auto limit_extent = [](int32_t extent, double limit) {
      return static_cast<int32_t>(std::clamp<double>(limit, 1, extent));
    };
    size.y = limit_extent(size.y, std::max(std::sqrt(max_pixel_count), max_pixel_count / size.x));
    size.x = limit_extent(size.x, max_pixel_count / size.y);
    const Size crop_size = get_crop_size();
    return size_finder_.find_sizes({std::max(size.y, crop_size.y), std::max(size.x, crop_size.x)})
        .value_or(workload_.crop_sizes);
  }

  void add_full_images() {
    const auto crop_pixel_count = static_cast<double>(workload_.pixel_count);
    const auto count =
        static_cast<size_t>(std::min<double>(budget_.full_image_pixel_count / crop_pixel_count / 4, kFullImageCount));
    const double pixel_count =
        std::min(budget_.full_image_pixel_count / static_cast<double>(std::max<size_t>(count, 1)),
                 budget_.max_full_image_pixel_count);
    for (size_t i = 0; i < count; ++i) {
      const TileSpec tile = make_tile(is_mixed_ && i % 2 == 1 ? Origin::kGenerated : Origin::kExample);
      const Size size =
          tile.content ? Size{192, 192} : examples_.read_example(*tile.example_index)[spatial_inputs_[0]].size;
      add_spec({find_window_sizes(size, pixel_count), {tile}});
    }
  }

  void check_not_blank() const {
    if (examples_.count == 0 || spatial_inputs_.empty()) return;
    const Batch& crops = dataset_.inputs[spatial_inputs_[0]];
    for (size_t i = 0; i < crops.size(); ++i) {
      const std::vector<float>& values = crops[i]->values;
      if (!specs_[i].tiles[0].content &&
          !std::equal(values.begin() + crops[i]->channel_count, values.end(), values.begin()))
        return;
    }
    throw_invalid_examples(
        "the calibration examples are blank (all pixels equal); give examples that resemble the model's inputs");
  }

  void add_example_validation() {
    if (validation_examples_.empty()) return;
    std::vector<CropSpec> specs;
    if (spatial_inputs_.empty()) {
      for (const size_t example_index : validation_examples_)
        specs.push_back({workload_.crop_sizes, {{example_index}}});
      dataset_.validation.push_back({"validation examples", {}, make_crops(examples_, specs, options_.thread_count)});
      return;
    }
    const double pixel_count = std::min(budget_.validation_pixel_count / validation_examples_.size(),
                                        budget_.max_validation_image_pixel_count);
    std::vector<std::string> names;
    for (const size_t example_index : validation_examples_) {
      const ExampleSource source = examples_.read_example(example_index)[spatial_inputs_[0]];
      names.push_back(source.name);
      specs.push_back({find_window_sizes(source.size, pixel_count), {{example_index}}});
    }
    const std::vector<Batch> images = make_crops(examples_, specs, options_.thread_count);
    for (size_t i = 0; i < specs.size(); ++i) dataset_.validation.push_back({names[i], {}, select_items(images, {i})});
  }

  void add_generated_validation() {
    constexpr Size kSize{80, 80};
    constexpr double kMaxImageCount = 3;
    constexpr double kMinPixelsPerContent = 48 * 48;
    const double pixel_count =
        std::max(budget_.generated_validation_pixel_count / kContentKindNames.size(), kMinPixelsPerContent);
    const std::vector<Size> sizes =
        find_window_sizes(kSize, std::max(pixel_count / kMaxImageCount, kMinPixelsPerContent));
    const auto image_pixel_count = static_cast<double>(count_pixels(sizes[spatial_inputs_[0]]));
    const auto image_count = static_cast<size_t>(
        std::clamp(std::round(std::min<double>(pixel_count, kMaxImageCount * count_pixels(kSize)) / image_pixel_count),
                   1.0, kMaxImageCount));
    for (size_t index = 0; index < kContentKindNames.size(); ++index) {
      const auto content = static_cast<ContentKind>(index);
      std::vector<CropSpec> specs;
      specs.reserve(image_count);
      for (size_t i = 0; i < image_count; ++i) {
        specs.push_back({sizes, {make_generated_tile(content, kFirstValidationSeed + i)}});
      }
      dataset_.validation.push_back(
          {std::string(kContentKindNames[index]), content, make_crops(examples_, specs, options_.thread_count)});
    }
  }

  const Examples& examples_;
  const SizeFinder& size_finder_;
  const Workload& workload_;
  const DatasetOptions& options_;
  Budget budget_;
  std::vector<size_t> spatial_inputs_;
  std::vector<size_t> training_examples_;
  std::vector<size_t> validation_examples_;
  bool is_mixed_ = false;
  size_t tile_count_ = 0;
  size_t example_tile_count_ = 0;
  size_t augmented_count_ = 0;
  size_t generated_count_ = 0;
  std::vector<CropSpec> specs_;
  Dataset dataset_;
};

// Icons and thumbnails are padded to the crop size by reflection, and do not represent real images.
void check_pixel_count(const Examples& examples, const Workload& workload) {
  size_t pixel_count = 0;
  for (size_t i = 0; i < examples.count; ++i) {
    const ExampleSource source = examples.read_example(i)[0];
    pixel_count += count_pixels(source.size);
    if (!source.is_image || pixel_count >= std::min(kMinPixelCount, 2 * count_pixels(workload.crop_sizes[0]))) return;
  }
  throw_invalid_examples("too few pixels to calibrate on: the images have " + std::to_string(pixel_count) +
                         " in all. Give larger ones, or use --quantize, which needs none");
}

}  // namespace

Dataset make_dataset(const Examples& examples, const SizeFinder& size_finder, const Workload& workload,
                     const DatasetOptions& options) {
  if (examples.count > 1) check_pixel_count(examples, workload);
  return DatasetBuilder(examples, size_finder, workload, options).build_dataset();
}

std::optional<Interval> measure_array_range(const Examples& examples) {
  if (examples.count == 0 || examples.read_example(0)[0].is_image) return std::nullopt;
  return sample_value_range(examples, 0);
}

}  // namespace octavo::calibrate
