// Overlaps image decoding with inference.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/tools/codecs/codec.h"

namespace octavo::tool {

// From the first read_row() on, a background thread decodes rows into a ring buffer of at most `max_buffer_bytes`. If
// the buffer or the image is smaller than two batches of rows, each call is forwarded to `source` instead.
class ReadAheadDecoder final : public Decoder {
 public:
  ReadAheadDecoder(Decoder& source, size_t max_buffer_bytes);
  ~ReadAheadDecoder() override;
  ReadAheadDecoder(const ReadAheadDecoder&) = delete;
  ReadAheadDecoder& operator=(const ReadAheadDecoder&) = delete;

  void read_row(uint8_t* pixels) override;

 private:
  void start_decoder_thread();
  void decode_all_rows();
  uint8_t* get_buffered_row(int32_t y) const {
    return ring_buffer_.get() + y % ring_row_count_ * header_.get_row_bytes();
  }

  Decoder& source_;
  int32_t rows_per_batch_;  // the threads synchronize once per batch
  int32_t ring_row_count_;
  std::unique_ptr<uint8_t[]> ring_buffer_;
  int32_t next_row_index_ = 0;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable state_changed_;
  int32_t decoded_row_count_ = 0;
  int32_t consumed_row_count_ = 0;
  bool is_stopping_ = false;
  std::exception_ptr exception_;
};

}  // namespace octavo::tool
