#include "tests/random/compare.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <thread>

#include "format/text.h"
#include "runtime/api/arrays.h"
#include "runtime/plan/schedule.h"
#include "runtime/run/run.h"
#include "tests/random/guarded_buffer.h"
#include "tests/random/random.h"

namespace octavo::testing {
namespace {

using ops::Range;
using ops::Region;

bool contains_segment(Region region, int y, Range x) {
  return y >= region.y.begin && y < region.y.end && x.begin >= region.x.begin && x.end <= region.x.end;
}

// Mock stream callbacks that track which input and output rows the engine may currently access.
class CheckedStream final : public engine::StreamCallbacks {
 public:
  explicit CheckedStream(const engine::StreamLayout& layout) : layout_(layout) {}

  void read_input_until(int input_row) override { input_end_ = input_row; }
  void write_output_rows(Range rows) override {
    is_in_order_ = is_in_order_ && std::this_thread::get_id() == thread_id_ &&
                   rows == layout_.output_chunks[consumed_chunk_count_].output_rows;
    ++consumed_chunk_count_;
    output_begin_ = rows.end;
  }

  bool is_streaming() const { return !layout_.output_chunks.empty(); }
  bool is_input_row_buffered(int y) const {
    const int input_end = input_end_;
    return !is_streaming() || (y < input_end && y >= input_end - layout_.input_row_count);
  }
  bool is_output_row_buffered(int y) const {
    const int output_begin = output_begin_;
    return !is_streaming() || (y >= output_begin && y < output_begin + layout_.output_row_count);
  }
  bool consumed_all_chunks() const { return is_in_order_ && consumed_chunk_count_ == layout_.output_chunks.size(); }

 private:
  const engine::StreamLayout& layout_;
  std::thread::id thread_id_ = std::this_thread::get_id();
  std::atomic<int> input_end_ = 0;
  std::atomic<int> output_begin_ = 0;
  size_t consumed_chunk_count_ = 0;
  bool is_in_order_ = true;
};

class CheckedStorage final : public engine::Storage {
 public:
  explicit CheckedStorage(size_t size) : bytes_(size, std::byte{0xEE}) {}

  bool write_bytes(uint64_t offset, std::span<const std::byte> bytes) override {
    if (offset + bytes.size() > bytes_.size()) return false;
    std::memcpy(&bytes_[offset], bytes.data(), bytes.size());
    return true;
  }
  bool read_bytes(uint64_t offset, std::span<std::byte> bytes) override {
    if (offset + bytes.size() > bytes_.size()) return false;
    std::memcpy(bytes.data(), &bytes_[offset], bytes.size());
    return true;
  }

 private:
  std::vector<std::byte> bytes_;
};

// Every item of a batch gets the same input.
class CheckedReader final : public engine::RowReader {
 public:
  CheckedReader(const engine::Program& program, size_t input_index, const reference::Array& array,
                Region allowed_region, const CheckedStream& stream, GuardedBuffer::Guard guard)
      : buffer_(array.bytes, guard),
        reader_(program, input_index, array.size, buffer_.bytes().data()),
        allowed_region_(allowed_region),
        stream_(stream) {}

  void read(int /*item*/, int y, Range x, std::byte* pixels) const override {
    if (!x.empty() && !(contains_segment(allowed_region_, y, x) && stream_.is_input_row_buffered(y)))
      has_invalid_access_ = true;
    reader_.read(0, y, x, pixels);
  }
  bool has_invalid_access() const { return has_invalid_access_; }

 private:
  GuardedBuffer buffer_;
  engine::ArrayReader reader_;
  Region allowed_region_;
  const CheckedStream& stream_;
  mutable std::atomic<bool> has_invalid_access_ = false;
};

class CheckedWriter final : public engine::RowWriter {
 public:
  CheckedWriter(const engine::Program& program, size_t output_index, Region region, int64_t batch_size,
                size_t pixel_bytes, const CheckedStream& stream, GuardedBuffer::Guard guard)
      : region_(region),
        item_bytes_(pixel_bytes * region.y.size() * region.x.size()),
        write_counts_(batch_size * region.y.size() * region.x.size()),
        buffer_(batch_size * item_bytes_, guard, 0xCD),
        writer_(program, output_index, region, buffer_.bytes().data()),
        stream_(stream) {}

  void write(int item, int y, Range x, const std::byte* pixels) const override {
    if (x.empty()) return;
    if (!contains_segment(region_, y, x) || !stream_.is_output_row_buffered(y)) {
      has_invalid_access_ = true;
      return;
    }
    uint8_t* row = &write_counts_[(size_t{1} * item * region_.y.size() + y - region_.y.begin) * region_.x.size()];
    for (int column = x.begin; column < x.end; ++column) ++row[column - region_.x.begin];
    writer_.write(item, y, x, pixels);
  }
  bool wrote_each_pixel_once() const {
    return !has_invalid_access_ &&
           std::count(write_counts_.begin(), write_counts_.end(), 1) == std::ssize(write_counts_);
  }
  Region region() const { return region_; }
  std::span<const uint8_t> get_item_bytes(int64_t item) const {
    return buffer_.bytes().subspan(item * item_bytes_, item_bytes_);
  }

 private:
  Region region_;
  size_t item_bytes_;
  mutable std::vector<uint8_t> write_counts_;
  GuardedBuffer buffer_;
  engine::ArrayWriter writer_;
  const CheckedStream& stream_;
  mutable std::atomic<bool> has_invalid_access_ = false;
};

// Runs the workers on threads, or sequentially in a random order.
class RandomWorkers final : public engine::TaskRunner {
 public:
  explicit RandomWorkers(Random& random) : random_(random), is_threaded_(random.draw_bool(40)) {}

  void run_tasks(int worker_count, Task task, void* argument) override {
    std::vector<int> order(worker_count);
    std::iota(order.begin(), order.end(), 0);
    random_.shuffle(order);
    std::vector<std::thread> threads;
    for (const int worker_index : order) {
      if (is_threaded_) {
        threads.emplace_back(task, argument, worker_index);
      } else {
        task(argument, worker_index);
      }
    }
    for (std::thread& thread : threads) thread.join();
  }

 private:
  Random& random_;
  bool is_threaded_;
};

Range draw_range(Random& random, int extent) {
  const int length = random.draw_choice({1, extent, random.draw_int(1, extent), random.draw_int(1, extent)});
  const int begin = random.draw_choice({0, extent - length, random.draw_int(0, extent - length)});
  return {begin, begin + length};
}

std::string describe_request(const engine::Program& program, const engine::PlanRequest& request) {
  std::string text = std::string(ops::get_isa_name(program.isa())) + ", " + std::to_string(request.thread_count) +
                     " threads, budget " + std::to_string(request.memory_budget) +
                     (request.output_regions.empty() ? "" : ", regions") + (request.stream ? ", stream" : "") +
                     ", batch " + std::to_string(request.batch_size) + "; kernels:";
  for (size_t node_index = 0; node_index < program.graph().nodes.size(); ++node_index)
    text.append(" ").append(program.get_kernel_name(node_index));
  return text;
}

}  // namespace

std::string find_first_difference(const format::Graph& graph, size_t output_index, const reference::Array& expected,
                                  Region region, std::span<const uint8_t> actual) {
  const format::Port& port = graph.outputs[output_index];
  const int32_t channel_count = graph.tensors[port.tensor].channel_count;
  const format::Size size{region.y.size(), region.x.size()};
  const size_t element_size = reference::get_element_size(port.type);
  if (actual.size() != element_size * size.y * size.x * channel_count)
    return format::to_printable(port.name) + " has the wrong length";
  if (size == expected.size && std::memcmp(actual.data(), expected.bytes.data(), actual.size()) == 0) return "";
  const auto read_element = [&](const uint8_t* element) {
    float value = *element;
    if (element_size == sizeof value) std::memcpy(&value, element, sizeof value);
    return value;
  };
  for (int y = region.y.begin; y < region.y.end; ++y) {
    for (int x = region.x.begin; x < region.x.end; ++x) {
      for (int32_t c = 0; c < channel_count; ++c) {
        const float expected_value =
            read_element(&expected.bytes[element_size * reference::get_element_index(port.layout, expected.size,
                                                                                     channel_count, y, x, c)]);
        const float actual_value = read_element(
            &actual[element_size * reference::get_element_index(port.layout, size, channel_count, y - region.y.begin,
                                                                x - region.x.begin, c)]);
        if (std::isnan(expected_value)
                ? std::isnan(actual_value)
                : actual_value == expected_value && std::signbit(actual_value) == std::signbit(expected_value))
          continue;
        std::array<char, 128> text{};
        std::snprintf(text.data(), text.size(), " at y %d, x %d, channel %d is %.9g, not %.9g", y, x, c, actual_value,
                      expected_value);
        return format::to_printable(port.name) + text.data();
      }
    }
  }
  return "";
}

std::string check_run(const GraphTestCase& test_case, const engine::Program& program,
                      const engine::PlanRequest& request, uint64_t seed) {
  const auto format_error = [&](const std::string& what) {
    return what + " (" + describe_request(program, request) + ")";
  };
  Random random(seed);
  const auto draw_guard = [&] { return random.draw_enum(GuardedBuffer::Guard::kBefore); };
  const engine::Plan plan(program, request);
  if (request.memory_budget != 0 && plan.working_bytes() > request.memory_budget)
    return format_error("over the budget");
  if (plan.thread_count() > request.thread_count) return format_error("too many threads");

  CheckedStream stream(plan.stream());
  std::deque<CheckedReader> readers;
  std::deque<CheckedWriter> writers;
  std::vector<const engine::RowReader*> inputs(test_case.inputs.size());
  std::vector<const engine::RowWriter*> outputs(test_case.outputs.size());
  const std::vector<Region> input_regions = engine::compute_input_regions(program, request);
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = &readers.emplace_back(program, i, test_case.inputs[i], input_regions[i], stream, draw_guard());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const format::Size size = test_case.outputs[i].size;
    const Region region = request.output_regions.empty() ? make_full_region(size) : request.output_regions[i];
    outputs[i] = &writers.emplace_back(program, i, region, request.batch_size,
                                       test_case.outputs[i].bytes.size() / size.y / size.x, stream, draw_guard());
  }
  const uint8_t fill_byte = random.draw_choice<uint8_t>({0xFF, 0x7F, 0xA5});
  const GuardedBuffer workspace(ops::round_up<size_t>(plan.workspace_bytes(), 64), draw_guard(), fill_byte);
  RandomWorkers workers(random);
  auto* const memory = reinterpret_cast<std::byte*>(workspace.bytes().data());
  CheckedStorage storage(plan.schedule().concurrent_item_count * plan.schedule().storage_bytes);
  if (!engine::run_plan(plan, {inputs, outputs, memory, &workers, nullptr, {}, &stream, &storage}))
    return format_error("cancelled");
  if (!stream.consumed_all_chunks()) return format_error("did not deliver the rows that it planned to");

  for (const CheckedReader& reader : readers) {
    if (reader.has_invalid_access()) return format_error("read outside the input region");
  }
  for (size_t i = 0; i < writers.size(); ++i) {
    if (!writers[i].wrote_each_pixel_once()) return format_error("did not write each requested pixel once");
    for (int64_t item = 0; item < request.batch_size; ++item) {
      const std::string difference = find_first_difference(test_case.graph, i, test_case.outputs[i],
                                                           writers[i].region(), writers[i].get_item_bytes(item));
      if (!difference.empty()) return format_error(difference);
    }
  }
  return "";
}

std::string check_schedules(const GraphTestCase& test_case, ops::Isa isa, uint64_t seed) {
  Random random(seed * 16 + static_cast<uint64_t>(isa));
  const engine::Program program(test_case.graph, isa);
  std::vector<engine::PlanRequest> requests(4, {get_array_sizes(test_case.inputs)});
  // Large row sizes force short output chunks and tight budgets even for a small image. The rows are never accessed.
  const engine::StreamRequirements stream_rows{test_case.inputs[0].size.y, random.draw_choice<size_t>({1, 4096}),
                                               random.draw_choice<size_t>({1, 4096, 256 << 10}),
                                               [](Range input_range, Range) { return input_range; }};
  for (size_t i = 1; i < requests.size(); ++i) {
    engine::PlanRequest& request = requests[i];
    request.thread_count = random.draw_choice({1, 2, 2, 3, 7});
    if (i == 3 || random.draw_bool(20)) {
      for (const reference::Array& output : test_case.outputs) {
        request.output_regions.push_back({draw_range(random, output.size.y), draw_range(random, output.size.x)});
      }
    }
    if (request.output_regions.size() > 1 && random.draw_bool(30)) {
      request.output_regions[random.draw_index(test_case.outputs.size())] = {};  // not requested
    }
    if (random.draw_bool(15)) request.batch_size = random.draw_int(2, 3);
    if (random.draw_bool(30)) request.output_margin = {2, 1};
    // With the real wake cost, the planner would use one worker for such small images.
    if (random.draw_bool(50)) request.machine.dispatch_cost = 0;
    request.machine.has_storage = random.draw_bool(40);
    request.machine.storage_byte_cost = 0;
    // Small caches make optional phase boundaries profitable.
    if (random.draw_bool(30)) request.machine.l2_cache_bytes = request.machine.last_level_cache_bytes = 1024;
    if (test_case.inputs.size() == 1 && random.draw_bool(35)) {
      request.stream = stream_rows;
      request.stream->allows_double_buffering = random.draw_bool(70);
      request.output_regions.assign(test_case.outputs.size(), {});
      request.output_regions[0] = make_full_region(test_case.outputs[0].size);
    }
    if (i == 3 && random.draw_bool(50)) continue;
    const size_t min_budget = engine::compute_min_budget(program, request);
    const size_t unconstrained_bytes = std::max(min_budget, engine::Plan(program, request).working_bytes());
    request.memory_budget =
        min_budget + (i == 1 ? 0 : (unconstrained_bytes - min_budget) * random.draw_int(1, 63) / 64);
  }
  for (const engine::PlanRequest& request : requests) {
    std::string error = check_run(test_case, program, request, random.draw_index(1 << 30));
    if (!error.empty()) return error;
  }
  return "";
}

}  // namespace octavo::testing
