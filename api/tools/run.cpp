// A task has a thread of its own, so that its caller can watch it at a steady pace and stop it,
// however seldom the work itself has news.
#include <dlfcn.h>

#include <future>
#include <thread>

#include "api/tools/collector.hpp"
#include "api/tools/request.hpp"
#include "base/forks.hpp"
#include "base/stop_flag.hpp"

namespace lockstep::api {
namespace {

constexpr std::chrono::milliseconds kWatchEvery(100);

std::filesystem::path own_folder() {
  Dl_info library{};
  dladdr(&kWatchEvery, &library);
  return std::filesystem::absolute(library.dli_fname).parent_path();
}

}  // namespace

struct Run::State {
  /// What the task's thread uses too.
  struct Shared {
    Collector session;
    StopFlag stop;
  };

  State(const std::string& task, const Argument& operands, const Options& options) {
    shared->session.given.library_folder = own_folder();
    std::packaged_task<Result()> work([own = shared, task, operands, options] {
      const StopFlag::Scope scope(&own->stop);
      try {
        with_standard_errors([&] { run_request(own->session, task, operands, options); });
      } catch (const Interrupted&) {
        throw Cancelled();
      }
      return own->session.take_result();
    });
    outcome = work.get_future();
    // It is not joined, since a child that is forked meanwhile has this object but not the thread.
    std::thread(std::move(work)).detach();
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { stop_and_wait(); }

  void stop_and_wait() const {
    shared->stop.raise();
    if (depth == fork_depth()) outcome.wait();
  }

  std::shared_ptr<Shared> shared = std::make_shared<Shared>();
  std::shared_future<Result> outcome;
  int depth = fork_depth();
};

Run::Run(const std::string& task, const Argument& operands, const Options& options)
    : state_(std::make_shared<State>(task, operands, options)) {}

bool Run::wait_for(std::chrono::milliseconds time) const {
  if (state_->depth != fork_depth())
    throw std::runtime_error("the task runs in the process that this one was forked from");
  // A time such as milliseconds::max() would overflow the clock, and the wait would end at once.
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
  return state_->outcome.wait_for(std::min(time, kLongest)) == std::future_status::ready;
}

std::pair<std::string, std::optional<double>> Run::progress() const {
  return state_->shared->session.latest_progress();
}

void Run::cancel() const { state_->shared->stop.raise(); }

Result Run::result(const Watcher& watcher) const {
  try {
    while (!wait_for(kWatchEvery)) {
      if (watcher) std::apply(watcher, progress());
    }
  } catch (...) {
    state_->stop_and_wait();
    throw;
  }
  return state_->outcome.get();
}

}  // namespace lockstep::api
