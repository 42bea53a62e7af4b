#include "runtime/api/resources.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <fstream>
#include <limits>
#include <thread>

#include "ops/isa.h"

#if defined(__linux__)
#include <sched.h>
#include <sys/resource.h>
#elif defined(_WIN32)
#include <windows.h>
#else
#include <unistd.h>
#endif

namespace octavo::api {
namespace {

int count_affinity_processors() {
#if defined(__linux__)
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
#elif defined(_WIN32)
  DWORD_PTR mask = 0;
  DWORD_PTR system = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &mask, &system) && mask != system) return std::popcount(mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// An unlimited quota is "max" in cgroup v2 and -1 in v1.
std::optional<int64_t> read_cpu_quota(const std::string& directory, bool is_cgroup_v2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_cgroup_v2) {
    std::ifstream(directory + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::min<int64_t>((quota - 1) / period + 1, std::numeric_limits<int>::max());
}

// Returns the value of `key` in a file whose lines start with a name and an integer.
std::optional<int64_t> read_named_value(const std::string& key, const std::string& path) {
  std::ifstream file(path);
  for (std::string name; file >> name; file.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (int64_t value = 0; name == key && file >> value) return value;
  }
  return std::nullopt;
}

// A cgroup's usage includes the page cache, whose inactive part is reclaimable.
std::optional<int64_t> read_available_memory(const std::string& directory, bool is_cgroup_v2) {
  int64_t limit = 0;
  if (!(std::ifstream(directory + (is_cgroup_v2 ? "/memory.max" : "/memory.limit_in_bytes")) >> limit))
    return std::nullopt;
  int64_t used_bytes = 0;
  std::ifstream(directory + (is_cgroup_v2 ? "/memory.current" : "/memory.usage_in_bytes")) >> used_bytes;
  used_bytes -=
      read_named_value(is_cgroup_v2 ? "inactive_file" : "total_inactive_file", directory + "/memory.stat").value_or(0);
  return limit - std::clamp<int64_t>(used_bytes, 0, limit);
}

using LimitReader = std::optional<int64_t> (*)(const std::string& directory, bool is_cgroup_v2);

// Returns the minimum limit of the process's cgroup and its ancestors.
std::optional<int64_t> find_min_limit(const std::string& root, const std::string& controller, LimitReader read_limit) {
  std::optional<int64_t> min_limit;
  std::ifstream groups(root + "proc/self/cgroup");
  const std::string controller_token = "," + controller + ",";
  // Each line is "id:controllers:path", without controllers in version 2.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const bool is_cgroup_v2 = controllers.empty();
    if (!is_cgroup_v2 && ("," + controllers + ",").find(controller_token) == std::string::npos) continue;
    const std::string mount = root + "sys/fs/cgroup/" + (is_cgroup_v2 ? "" : controller);
    // Visiting the ancestors also finds the limit of a container whose cgroup is mounted as the root.
    path += '/';
    for (size_t slash_position = path.rfind('/'); slash_position != std::string::npos;
         slash_position = path.rfind('/')) {
      path.resize(slash_position);
      const std::optional<int64_t> limit = read_limit(mount + path, is_cgroup_v2);
      if (limit && (!min_limit || *limit < *min_limit)) min_limit = limit;
    }
  }
  return min_limit;
}

int64_t query_free_memory() {
#if defined(__linux__)
  constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();
  const auto read_kib_as_bytes = [](const char* name, const char* path) {
    return read_named_value(name, path).value_or(0) << 10;
  };
  int64_t free_bytes = read_cgroup_available_memory("/").value_or(kUnlimited);
  if (const int64_t system_bytes = read_kib_as_bytes("MemAvailable:", "/proc/meminfo"))
    free_bytes = std::min(free_bytes, system_bytes);
  if (rlimit address_space_limit{};
      getrlimit(RLIMIT_AS, &address_space_limit) == 0 && address_space_limit.rlim_cur < kUnlimited) {
    free_bytes = std::min(free_bytes, static_cast<int64_t>(address_space_limit.rlim_cur) -
                                          read_kib_as_bytes("VmSize:", "/proc/self/status"));
  }
  // A sandbox may hide /proc.
  constexpr int64_t kFallbackBytes = int64_t{2} << 30;
  return free_bytes == kUnlimited ? kFallbackBytes : std::max<int64_t>(free_bytes, 0);
#elif defined(_WIN32)
  MEMORYSTATUSEX status{sizeof status};
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(std::min(status.ullAvailPhys, status.ullAvailPageFile));
#else
  // macOS reports little free memory because it compresses idle pages, so this uses half of physical memory.
  return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE) / 2;
#endif
}

}  // namespace

std::optional<int> read_cgroup_cpu_quota(const std::string& root) {
  return find_min_limit(root, "cpu", read_cpu_quota);
}

std::optional<int64_t> read_cgroup_available_memory(const std::string& root) {
  return find_min_limit(root, "memory", read_available_memory);
}

std::optional<size_t> read_last_level_cache_bytes(const std::string& root) {
  const std::string directory = root + "sys/devices/system/cpu/cpu0/cache/index3/";
  size_t kib = 0;
  std::ifstream(directory + "size") >> kib;
  // The mask is a comma-separated list of hexadecimal words.
  std::ifstream mask_file(directory + "shared_cpu_map");
  int processor_count = 0;
  for (uint32_t word = 0; mask_file >> std::hex >> word; mask_file.ignore()) processor_count += std::popcount(word);
  if (kib == 0 || processor_count == 0) return std::nullopt;
  return (kib << 10) / processor_count;
}

engine::Machine detect_machine(int thread_count) {
  engine::Machine machine{.l2_cache_bytes = ops::get_l2_cache_bytes()};
#if defined(__linux__)
  static const std::optional<size_t> bytes_per_processor = read_last_level_cache_bytes("/");
  static const int processor_count = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  if (bytes_per_processor) {
    const size_t bytes_per_thread = *bytes_per_processor * processor_count / std::max(thread_count, processor_count);
    machine.last_level_cache_bytes = std::max(bytes_per_thread, machine.l2_cache_bytes);
  }
#else
  static_cast<void>(thread_count);
#endif
  return machine;
}

size_t get_available_memory_bytes() { return query_free_memory() / 3 * 2; }

int count_usable_processors() {
  const int processor_count = std::max(1, count_affinity_processors());
#if defined(__linux__)
  return std::min(processor_count, read_cgroup_cpu_quota("/").value_or(processor_count));
#else
  return processor_count;
#endif
}

}  // namespace octavo::api
