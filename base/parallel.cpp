#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "base/stop_flag.hpp"

namespace lockstep {

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                 const OnProgress& on_progress) {
  constexpr std::size_t kMostThreads = 16;  // a login node is shared
  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> done = 0;
  const auto stopping_on_error = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      next = count;
      throw;
    }
  };
  const auto take_pieces = [&, stop = StopFlag::current()] {
    const StopFlag::Scope scope(stop);
    for (std::size_t piece = next++; piece < count; piece = next++, ++done) {
      stop_if_interrupted();
      work(piece);
    }
  };
  const std::size_t threads =
      std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  std::vector<std::future<void>> workers(std::min(threads, count));
  stopping_on_error([&] {
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, [&] { stopping_on_error(take_pieces); });
    }
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
        if (on_progress) on_progress(static_cast<double>(done) / static_cast<double>(count));
      }
      worker.get();
    }
  });
}

}  // namespace lockstep
