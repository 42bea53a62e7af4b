// Tests the host's storage, shared budgets and the detection of caches.
#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "runtime/api/resources.h"
#include "runtime/api/shared_budget.h"
#include "tests/api/support.h"

namespace octavo::testing {
namespace {

constexpr std::chrono::seconds kTimeout{60};

struct MockStorage {
  static const char* write(void* user, uint64_t offset, const void* data, size_t size) {
    auto& self = *static_cast<MockStorage*>(user);
    if (offset + size > self.bytes.size()) return "the mock storage is full";
    std::memcpy(&self.bytes[offset], data, size);
    ++self.write_count;
    return nullptr;
  }
  static const char* read(void* user, uint64_t offset, void* data, size_t size) {
    std::memcpy(data, &static_cast<MockStorage*>(user)->bytes[offset], size);
    return nullptr;
  }

  std::vector<uint8_t> bytes;
  std::atomic<int> write_count = 0;
};

TEST_CASE("storage does not change the result, and its failure is reported and recoverable") {
  const Model model = load_model(make_attention_model(12));
  const Bitmap input = Bitmap::make_noise({160, 128}, {OCTAVO_RGB});
  const Bitmap expected = run_image(model, input, {OCTAVO_RGB});
  const Bitmap actual(model.output_size(160, 128), {OCTAVO_RGB});
  MockStorage storage;
  Context context(model, {.threads = 2, .memory_budget = 1 << 20});
  const octavo_storage incomplete_storage{MockStorage::write};
  check_invalid(octavo_context_set_storage(context.get(), &incomplete_storage), "set both callbacks");
  context.set_storage({MockStorage::write, MockStorage::read, &storage});
  check_status(octavo_run_image(context.get(), &input.image(), &actual.image()), OCTAVO_IO_ERROR,
               "mock storage is full");

  storage.bytes.resize(16 << 20);
  context.run(input.image(), actual.image());
  CHECK(storage.write_count > 0);
  CHECK(context.run_stats().working_bytes <= 1 << 20);
  CHECK(actual.copy_bytes() == expected.copy_bytes());
}

TEST_CASE("a shared budget delays a reservation until it fits, or until it is the only one") {
  api::SharedBudget budget([] { return size_t{100}; });
  CHECK(budget.update_limit() == 100);
  const auto cancel = [] { throw std::runtime_error("cancelled while waiting"); };
  budget.reserve(60, cancel);
  budget.reserve(40, cancel);
  CHECK_THROWS_WITH(budget.reserve(1, cancel), "cancelled while waiting");
  budget.release(40);

  std::promise<void> is_waiting;
  auto large_reservation = std::async(std::launch::async, [&] {
    bool has_notified = false;
    budget.reserve(500, [&] {
      if (!std::exchange(has_notified, true)) is_waiting.set_value();
    });
  });
  REQUIRE(is_waiting.get_future().wait_for(kTimeout) == std::future_status::ready);
  CHECK_THROWS(budget.reserve(1, cancel));  // would fit, but must not overtake the waiting call
  budget.release(60);
  CHECK(large_reservation.wait_for(kTimeout) == std::future_status::ready);
}

TEST_CASE("contexts with a shared budget give the same results, and may outlive it") {
  const Model model = load_model(make_attention_model(2));
  const Bitmap input = Bitmap::make_noise({40, 30}, {OCTAVO_RGB});
  const Bitmap expected = run_image(model, input, {OCTAVO_RGB});
  std::array contexts{Context(model), Context(model)};
  {
    const SharedBudget budget;
    for (Context& context : contexts) context.set_shared_budget(budget);
  }
  for (const int context_index : {0, 1, 0}) {
    const Bitmap actual(model.output_size(40, 30), {OCTAVO_RGB});
    contexts[context_index].run(input.image(), actual.image());
    CHECK(actual.copy_bytes() == expected.copy_bytes());
  }
}

TEST_CASE("the last-level cache is divided among the processors that share it") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("octavo-cache-" + std::to_string(std::random_device()()));
  CHECK(!api::read_last_level_cache_bytes(root.string() + "/"));
  const fs::path directory = root / "sys/devices/system/cpu/cpu0/cache/index3";
  fs::create_directories(directory);
  std::ofstream(directory / "size") << "32768K\n";
  std::ofstream(directory / "shared_cpu_map") << "000000ff,000000ff\n";
  CHECK(api::read_last_level_cache_bytes(root.string() + "/").value_or(0) == size_t{2} << 20);
  fs::remove_all(root);
}

}  // namespace
}  // namespace octavo::testing
