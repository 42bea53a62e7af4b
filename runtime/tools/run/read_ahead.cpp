#include "runtime/tools/run/read_ahead.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <system_error>

namespace octavo::tool {
namespace {

constexpr size_t kBatchBytes = size_t{128} << 10;

}  // namespace

ReadAheadDecoder::ReadAheadDecoder(Decoder& source, size_t max_buffer_bytes) : source_(source) {
  header_ = source.header();
  const size_t row_bytes = header_.get_row_bytes();
  rows_per_batch_ = static_cast<int32_t>(std::max<size_t>(kBatchBytes / row_bytes, 1));
  ring_row_count_ = static_cast<int32_t>(std::min<size_t>(max_buffer_bytes / row_bytes, header_.size.height));
}

ReadAheadDecoder::~ReadAheadDecoder() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  state_changed_.notify_one();
  thread_.join();
}

void ReadAheadDecoder::start_decoder_thread() {
  if (ring_row_count_ < 2 * rows_per_batch_) return;
  ring_buffer_.reset(new uint8_t[ring_row_count_ * header_.get_row_bytes()]);
  try {
    thread_ = std::thread([this] { decode_all_rows(); });
  } catch (const std::system_error&) {
    ring_buffer_.reset();  // read_row() then decodes synchronously
  }
}

void ReadAheadDecoder::read_row(uint8_t* pixels) {
  const int32_t y = next_row_index_++;
  assert(y < header_.size.height);
  if (y == 0) start_decoder_thread();
  if (!ring_buffer_) return source_.read_row(pixels);
  if (y % rows_per_batch_ == 0) {
    std::unique_lock lock(mutex_);
    consumed_row_count_ = y;
    state_changed_.notify_one();
    state_changed_.wait(lock, [&] { return exception_ || decoded_row_count_ > y; });
    if (exception_) std::rethrow_exception(exception_);
  }
  std::memcpy(pixels, get_buffered_row(y), header_.get_row_bytes());
}

void ReadAheadDecoder::decode_all_rows() {
  try {
    for (int32_t y = 0; y < header_.size.height;) {
      const int32_t end_row = std::min(y + rows_per_batch_, header_.size.height);
      {
        std::unique_lock lock(mutex_);
        state_changed_.wait(lock, [&] { return is_stopping_ || end_row - consumed_row_count_ <= ring_row_count_; });
        if (is_stopping_) return;
      }
      for (; y < end_row; ++y) source_.read_row(get_buffered_row(y));
      const std::lock_guard lock(mutex_);
      decoded_row_count_ = end_row;
      state_changed_.notify_one();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    exception_ = std::current_exception();
    state_changed_.notify_one();
  }
}

}  // namespace octavo::tool
