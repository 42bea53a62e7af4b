// The instruction sets that have kernels, and which of them this processor and operating system can run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace octavo::ops {

// Within one architecture, later enumerators are faster.
enum class Isa : uint8_t { kPortable, kAvx2, kAvxVnni, kAvx512, kAvx512Vnni, kNeon, kNeonDot, kNeonI8mm };

std::span<const Isa> get_all_isas();
std::string_view get_isa_name(Isa isa);
std::optional<Isa> parse_isa(std::string_view name);
bool is_available(Isa isa);
Isa select_best_isa();

// Per core. Returns 1 MiB if the system does not report the size.
size_t get_l2_cache_bytes();

}  // namespace octavo::ops
