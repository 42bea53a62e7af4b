#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/api/resources.h"
#include "runtime/api/thread_pool.h"
#include "tests/api/support.h"
#include "tests/reference/interpreter.h"

namespace octavo::testing {
namespace {

// Large enough for the planner to use several threads.
constexpr ImageSize kLargeSize{320, 200};

struct FloatArray {
  explicit FloatArray(const octavo_shape& shape)
      : values(element_count(shape)), tensor{values.data(), OCTAVO_FLOAT32, shape} {
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 37 % 101) / 100;
  }
  std::vector<float> values;
  octavo_tensor tensor;
};

TEST_CASE("model, layer and port info match the graph") {
  const Model model = load_model(make_upscaler_model(3, 2));
  const octavo_model_info info = model.info();
  CHECK(std::string(info.name) == "upscaler");
  CHECK(info.weights == 9 * (3 * 8 + 8 * 12));
  CHECK(info.layers == 4);
  CHECK(std::string(model.layer(2).operation) == "Conv");
  CHECK(model.layer(2).channels == 12);
  CHECK(std::string(octavo_available_isa(0)) == "portable");
  CHECK_THROWS_WITH_AS(model.input(1), "there is no input 1; the model has 1", Exception);
  const octavo_port_info port = load_model(make_nearest_model(1, 2, format::ElementType::kInt8)).input();
  CHECK((port.type == OCTAVO_INT8 && port.layout == OCTAVO_NHWC && port.zero_point == -128));
}

TEST_CASE("a failed load returns a status and a message that names the cause") {
  const std::vector<uint8_t> bytes = format::serialize(make_nearest_model(3, 2));
  octavo_model* model = nullptr;
  check_status(octavo_model_load_file("no such.octavo", nullptr, &model), OCTAVO_IO_ERROR, "no such.octavo");
  CHECK(octavo_model_load_memory(bytes.data(), bytes.size() - 1, nullptr, &model) == OCTAVO_INVALID_MODEL);
  CHECK(octavo_model_load_memory(nullptr, 0, nullptr, &model) == OCTAVO_INVALID_MODEL);
  check_invalid(octavo_model_load_memory(nullptr, 9, nullptr, &model), "'bytes' is null");
  const octavo_model_options misspelled_options{"avx3"};
  check_invalid(octavo_model_load_memory(bytes.data(), bytes.size(), &misspelled_options, &model), "one of: portable");
  const octavo_model_options unsupported_options{
      std::string(load_model(make_nearest_model(3, 2)).info().isa).starts_with("neon") ? "avx2" : "neon"};
  check_status(octavo_model_load_memory(bytes.data(), bytes.size(), &unsupported_options, &model), OCTAVO_UNSUPPORTED,
               "cannot run");
  CHECK(model == nullptr);
}

TEST_CASE("every batch item and output equals the reference when the input size changes") {
  const format::Graph graph = make_two_output_model();
  const Model model = load_model(graph);
  Context context(model);
  for (const int32_t width : {9, 40, 9}) {
    const FloatArray input(shape_of(model.input(), width, 5, 3));
    const std::vector<octavo_shape> shapes = model.output_shapes({&input.tensor.shape, 1});
    const FloatArray outputs[] = {FloatArray(shapes[0]), FloatArray(shapes[1])};
    context.run({&input.tensor, 1}, std::vector{outputs[0].tensor, outputs[1].tensor});
    for (ptrdiff_t item_index = 0; item_index < 3; ++item_index) {
      const auto get_batch_item = [&](const FloatArray& array) {
        const ptrdiff_t size = std::ssize(array.values) / 3;
        return std::vector(array.values.begin() + item_index * size, array.values.begin() + (item_index + 1) * size);
      };
      const auto expected =
          reference::run_graph(graph, std::vector{reference::Array::from_values({5, width}, get_batch_item(input))});
      for (int i = 0; i < 2; ++i) CHECK(get_batch_item(outputs[i]) == expected[i].get_values<float>());
    }
  }
}

TEST_CASE("invalid arrays are rejected") {
  const Context context(load_model(make_nearest_model(3, 2)));
  FloatArray input({4, {1, 3, 4, 5}});
  const FloatArray output({4, {1, 3, 8, 10}});
  const auto check_rejected = [&](const std::string& expected_text, const octavo_tensor& tensor) {
    check_invalid(octavo_run(context.get(), &tensor, 1, &output.tensor, 1), expected_text);
  };
  void* data = input.values.data();
  check_rejected("[batch, 3 channels, height, width]", {data, OCTAVO_FLOAT32, {4, {1, 4, 5, 3}}});
  check_rejected("shape [3, 4, 5]", {data, OCTAVO_FLOAT32, {3, {3, 4, 5}}});
  check_rejected("width and height must be", {data, OCTAVO_FLOAT32, {4, {1, 3, (int64_t{1} << 32) + 4, 5}}});
  check_rejected("at least one item", {data, OCTAVO_FLOAT32, {4, {0, 3, 4, 5}}});
  check_rejected("exceeds the address space", {data, OCTAVO_FLOAT32, {4, {INT64_MAX, 3, 4, 5}}});
  check_rejected("give [1, 3, 10, 8]", {data, OCTAVO_FLOAT32, {4, {1, 3, 5, 4}}});
  check_rejected("holds uint8", {data, OCTAVO_UINT8, input.tensor.shape});
  check_rejected("null data", {nullptr, OCTAVO_FLOAT32, input.tensor.shape});
  check_rejected("not aligned", {static_cast<char*>(data) + 1, OCTAVO_FLOAT32, input.tensor.shape});
  check_rejected("overlaps", {static_cast<float*>(output.tensor.data) + 180, OCTAVO_FLOAT32, input.tensor.shape});
  check_invalid(octavo_run(context.get(), &input.tensor, 1, &output.tensor, 0), "number of outputs is 0");
  check_invalid(octavo_run(nullptr, &input.tensor, 1, &output.tensor, 1), "'context' is null");
  CHECK(octavo_run(context.get(), &input.tensor, 1, &output.tensor, 1) == OCTAVO_OK);
}

TEST_CASE("query_memory returns the working memory of a run and the minimum budget") {
  const Model model = load_model(make_upscaler_model(3, 2));
  const Bitmap input = Bitmap::make_noise(kLargeSize, {});
  const Bitmap output(model.output_size(kLargeSize.width, kLargeSize.height), {});
  Context default_context(model, {.threads = 2});
  const octavo_memory memory = default_context.query_memory(kLargeSize.width, kLargeSize.height);
  default_context.run(input.image(), output.image());
  CHECK(default_context.run_stats().working_bytes == memory.planned);
  const octavo_shape shape = shape_of(model.input(), kLargeSize.width, kLargeSize.height);
  CHECK(default_context.query_memory({&shape, 1}).minimum == memory.minimum);

  CHECK(run_image(model, input, {}, {2, memory.minimum}).copy_bytes() == output.copy_bytes());
  const Context insufficient_context(model, {2, memory.minimum - 1});
  CHECK(insufficient_context.query_memory(kLargeSize.width, kLargeSize.height).planned == 0);
  CHECK(memory.slowdown == 1);
  const Context min_budget_context(model, {2, memory.minimum});
  CHECK(min_budget_context.query_memory(kLargeSize.width, kLargeSize.height).slowdown > 2);
  CHECK(min_budget_context.describe_plan({&shape, 1}).starts_with("Time:    about "));
  check_status(octavo_run_image(insufficient_context.get(), &input.image(), &output.image()), OCTAVO_OUT_OF_MEMORY,
               std::to_string(memory.minimum) + " bytes");
}

TEST_CASE("progress is monotonic from 0 to 1 and never concurrent, and a cancelled context remains usable") {
  const Model model = load_model(make_upscaler_model(3, 2));
  const Bitmap input = Bitmap::make_noise(kLargeSize, {});
  const Bitmap output(model.output_size(kLargeSize.width, kLargeSize.height), {});
  // The delay exceeds the report interval, so at least one report occurs during the run on any machine.
  const auto slow_pool = [](void*, int32_t task_count, void (*task)(void*, int), void* argument) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::vector<std::thread> threads(task_count);
    for (int i = 0; i < task_count; ++i) threads[i] = std::thread(task, argument, i);
    for (std::thread& thread : threads) thread.join();
  };
  Context context(model, {4, 0, slow_pool});
  const auto run_once = [&] { return octavo_run_image(context.get(), &input.image(), &output.image()); };

  int call_count = 0;
  context.set_progress([&](float) { return ++call_count < 2; });
  check_status(run_once(), OCTAVO_CANCELLED, "cancelled");
  CHECK(call_count == 2);
  context.set_progress([](float completed_fraction) {
    return completed_fraction == 0 ? true : throw std::runtime_error("from the host");
  });
  CHECK(run_once() == OCTAVO_CANCELLED);

  std::vector<float> reports;
  std::atomic<int> active_call_count = 0;
  context.set_progress([&](float completed_fraction) {
    const bool is_exclusive = ++active_call_count == 1;
    const bool rejects_reentry = run_once() == OCTAVO_INVALID_ARGUMENT;
    reports.push_back(completed_fraction);
    --active_call_count;
    return is_exclusive && rejects_reentry;
  });
  REQUIRE(run_once() == OCTAVO_OK);
  CHECK(reports.size() >= 3);
  CHECK((reports.front() == 0 && reports.back() == 1 && std::is_sorted(reports.begin(), reports.end())));
  CHECK(output.copy_bytes() == run_image(model, input, {}, {.threads = 1}).copy_bytes());
}

TEST_CASE("parallel_for may run tasks sequentially in reverse order") {
  const Model model = load_model(make_upscaler_model(3, 2));
  const Bitmap input = Bitmap::make_noise(kLargeSize, {});
  int task_count = 0;
  const auto reverse_pool = [](void* user, int32_t batch_size, void (*task)(void*, int), void* argument) {
    *static_cast<int*>(user) += batch_size;
    while (batch_size-- > 0) task(argument, batch_size);
  };
  CHECK(run_image(model, input, {}, {3, 0, reverse_pool, &task_count}).copy_bytes() ==
        run_image(model, input, {}).copy_bytes());
  CHECK(task_count > 1);
}

TEST_CASE("a context outlives its model and reports per-layer statistics") {
  Context context(load_model(make_upscaler_model(3, 2)));
  CHECK_THROWS_AS(context.run_stats(), Exception);
  context.set_profiling(true);
  context.run(Bitmap::make_noise(kLargeSize, {}).image(),
              Bitmap({2 * kLargeSize.width, 2 * kLargeSize.height}, {}).image());
  CHECK(context.run_stats().multiply_adds == kLargeSize.width * kLargeSize.height * 9 * (3 * 8 + 8 * 12));
  CHECK(context.layer_stats(3).width == 2 * kLargeSize.width);
  CHECK(context.layer_stats(2).nanoseconds > 0);
}

TEST_CASE("the thread pool runs each task exactly once for any thread count") {
  api::ThreadPool pool;
  std::vector<int> run_counts(8);
  for (int iteration = 0; iteration < 800; ++iteration) {
    pool.reserve_threads(1 + iteration / 200);
    pool.run_tasks(
        1 + iteration % 8, [](void* counts, int task_index) { ++static_cast<int*>(counts)[task_index]; },
        run_counts.data());
  }
  CHECK(run_counts == std::vector{800, 700, 600, 500, 400, 300, 200, 100});
}

TEST_CASE("CPU and memory limits are read from cgroup v1 and v2 files") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("octavo-cgroup-" + std::to_string(std::random_device()()));
  const auto write_file = [&](const char* path, const char* text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path, std::ios::binary) << text;
  };
  const auto read_quota = [&] { return api::read_cgroup_cpu_quota(root.string() + "/").value_or(0); };
  CHECK(read_quota() == 0);
  write_file("proc/self/cgroup", "0::/jobs/one\n");
  write_file("sys/fs/cgroup/jobs/one/cpu.max", "max 100000\n");
  CHECK(read_quota() == 0);
  write_file("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  CHECK(read_quota() == 3);
  write_file("proc/self/cgroup", "5:cpuset:/jobs\n4:cpu,cpuacct:/docker/not-mounted-here\n");
  write_file("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(read_quota() == 0);
  write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  CHECK(read_quota() == 1);

  const auto read_memory = [&] { return api::read_cgroup_available_memory(root.string() + "/").value_or(-1); };
  write_file("proc/self/cgroup", "0::/jobs/one\n");
  write_file("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  CHECK(read_memory() == -1);
  write_file("sys/fs/cgroup/jobs/memory.max", "1000\n");
  write_file("sys/fs/cgroup/jobs/memory.current", "900\n");
  write_file("sys/fs/cgroup/jobs/memory.stat", "anon 300\nactive_file 100\ninactive_file 500\n");
  CHECK(read_memory() == 600);
  write_file("proc/self/cgroup", "3:memory:/docker/not-mounted-here\n");
  write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n");
  write_file("sys/fs/cgroup/memory/memory.usage_in_bytes", "2100\n");
  CHECK(read_memory() == 0);
  fs::remove_all(root);
}

TEST_CASE("batched and unbatched non-image inputs use their declared shapes") {
  using format::PortForm;
  const format::Operand strength{format::Operand::Kind::kTensor, {}, 0};
  format::Graph graph;
  graph.tensors.assign(4, {"", format::Storage::kFloat, 2});
  graph.nodes = {{"", format::Pointwise{}, {1}, {{format::InstructionKind::kMultiply, strength}, {.tensor = 2}}},
                 {"", format::Pointwise{}, {0}, {{.tensor = 3}}}};
  const std::vector<format::SizeExpression> vector_shape{{{format::SizeTerm::Kind::kConstant, 2}}};
  graph.inputs = {
      {.name = "strength", .tensor = 0, .fixed_size = {1, 1}, .shape = vector_shape, .form = PortForm::kUnbatched},
      {.name = "latent", .tensor = 1, .fixed_size = {1, 1}, .shape = vector_shape, .form = PortForm::kBatched}};
  graph.outputs = {{.tensor = 2, .shape = vector_shape, .form = PortForm::kBatched},
                   {.tensor = 3, .shape = vector_shape, .form = PortForm::kUnbatched}};
  const Model model = load_model(graph);

  std::vector<float> strengths{10, 100};
  std::vector<float> latents{1, 2, 3, 4, 5, 6};
  std::vector<float> products(6);
  std::vector<float> copies(2);
  std::vector<octavo_tensor> inputs{{strengths.data(), OCTAVO_FLOAT32, shape_of(model.input(0), 9, 9, 3)},
                                    {latents.data(), OCTAVO_FLOAT32, shape_of(model.input(1), 9, 9, 3)}};
  const auto shapes = model.output_shapes(std::vector{inputs[0].shape, inputs[1].shape});
  const std::vector<octavo_tensor> outputs{{products.data(), OCTAVO_FLOAT32, shapes[0]},
                                           {copies.data(), OCTAVO_FLOAT32, shapes[1]}};
  Context context(model);
  context.run(inputs, outputs);
  CHECK(products == std::vector<float>{10, 200, 30, 400, 50, 600});
  CHECK(copies == strengths);

  graph.fixed_batch = 1;
  check_invalid(octavo_run(Context(load_model(graph)).get(), inputs.data(), 2, outputs.data(), 2), "converted for 1");
  inputs[0].shape = {2, {1, 2}};
  check_invalid(octavo_run(context.get(), inputs.data(), 2, outputs.data(), 2), "the model takes [2]");
}

}  // namespace
}  // namespace octavo::testing
