// The engine's input and output interfaces. Pixels are transferred one row segment at a time, channels interleaved, in
// the storage type of the port's tensor (uint8 or float). All workers call concurrently, and calls must not throw.
#pragma once

#include <cstddef>

#include "ops/rows.h"

namespace octavo::ops {

class RowReader {
 public:
  virtual ~RowReader() = default;
  virtual void read(int batch_index, int y, Range x, std::byte* pixels) const = 0;
};

// Each requested pixel is written exactly once.
class RowWriter {
 public:
  virtual ~RowWriter() = default;
  virtual void write(int batch_index, int y, Range x, const std::byte* pixels) const = 0;
  // The engine's entry point. buffered_rows also contains the pixels within the plan's requested output margin.
  virtual void write_from_buffer(int batch_index, int y, Range x, const RowBuffer& buffered_rows) const {
    write(batch_index, y, x, buffered_rows.at(y, x.begin));
  }
};

}  // namespace octavo::ops
