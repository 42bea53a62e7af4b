// Adapts the host's octavo_storage callbacks to the executor.
#pragma once

#include <atomic>

#include "format/error.h"
#include "octavo/octavo.h"
#include "runtime/run/run.h"

namespace octavo::api {

class HostStorage final : public engine::Storage {
 public:
  explicit HostStorage(const octavo_storage& callbacks) : callbacks_(callbacks) {}

  bool write_bytes(uint64_t offset, std::span<const std::byte> bytes) override {
    return invoke_callback(callbacks_.write, offset, bytes);
  }
  bool read_bytes(uint64_t offset, std::span<std::byte> bytes) override {
    return invoke_callback(callbacks_.read, offset, bytes);
  }

  void clear_error() { error_message_ = nullptr; }
  // Throws an Error if a callback has failed since clear_error().
  void check_error() const {
    if (const char* message = error_message_) throw Error(ErrorKind::kIo, message);
  }

 private:
  bool invoke_callback(auto callback, uint64_t offset, auto bytes) {
    const char* message = nullptr;
    try {
      message = callback(callbacks_.user, offset, bytes.data(), bytes.size());
    } catch (...) {  // a C++ host's exception must not unwind a worker
      message = "a storage callback threw an exception";
    }
    if (const char* no_message = nullptr; message != nullptr)
      error_message_.compare_exchange_strong(no_message, message);
    return message == nullptr;
  }

  octavo_storage callbacks_;
  std::atomic<const char*> error_message_ = nullptr;  // of the first failure
};

}  // namespace octavo::api
