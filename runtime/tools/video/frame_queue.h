// Passes frames from one thread to another.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "runtime/tools/video/ffmpeg.h"

namespace octavo::video {

class FrameQueue {
 public:
  // Waits while the queue is full. Returns false if it is closed.
  bool push_frame(Frame frame) {
    std::unique_lock lock(mutex_);
    state_changed_.wait(lock, [this] { return is_closed_ || frames_.size() < kCapacity; });
    if (!is_closed_) frames_.push_back(std::move(frame));
    state_changed_.notify_all();
    return !is_closed_;
  }

  // Waits while the queue is empty. Returns null if it is closed too.
  Frame pop_frame() {
    std::unique_lock lock(mutex_);
    state_changed_.wait(lock, [this] { return is_closed_ || !frames_.empty(); });
    if (frames_.empty()) return nullptr;
    Frame frame = std::move(frames_.front());
    frames_.pop_front();
    state_changed_.notify_all();
    return frame;
  }

  // Closes the queue when a producer or a consumer ends, also by an exception, so that the other never waits forever.
  class Closer {
   public:
    explicit Closer(FrameQueue& queue) : queue_(queue) {}
    ~Closer() {
      const std::lock_guard lock(queue_.mutex_);
      queue_.is_closed_ = true;
      queue_.state_changed_.notify_all();
    }
    Closer(const Closer&) = delete;
    Closer& operator=(const Closer&) = delete;

   private:
    FrameQueue& queue_;
  };

 private:
  static constexpr size_t kCapacity = 2;

  std::mutex mutex_;
  std::condition_variable state_changed_;
  std::deque<Frame> frames_;
  bool is_closed_ = false;
};

}  // namespace octavo::video
