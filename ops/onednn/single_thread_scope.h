// Restricts oneDNN to the calling thread.
#pragma once

namespace octavo::ops::onednn {

// Sets the OpenMP thread count to 1 for the lifetime of the object. Primitives read the thread count both at creation
// and at execution.
class SingleThreadScope {
 public:
  SingleThreadScope();
  ~SingleThreadScope();
  SingleThreadScope(const SingleThreadScope&) = delete;
  SingleThreadScope& operator=(const SingleThreadScope&) = delete;

 private:
  [[maybe_unused]] int host_thread_counts_[2] = {};  // one per OpenMP library
};

}  // namespace octavo::ops::onednn
