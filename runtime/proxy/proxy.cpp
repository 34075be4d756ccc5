// The proxy's own thread, and the calls that feed it. connecting.cpp has the opening of links.
#include "runtime/proxy/proxy.hpp"

#include <sched.h>

#include <algorithm>

#include "kernels/host_access.hpp"

namespace lockstep::runtime {
namespace {

/// Launchers often bind a rank to one.
int usable_cores() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

}  // namespace

Proxy::Proxy(const Surroundings& surroundings, Log log, ReportFailure report)
    : around_(surroundings),
      log_(std::move(log)),
      report_(std::move(report)),
      bond_(around_.network.for_bond(around_.mesh, Service::failover, around_.topology.machine(),
                                     around_.settings, log_)),
      links_(around_.mesh.rank(), around_.topology, around_.network, bond_, around_.device,
             around_.settings, log_),
      thread_([this](const std::stop_token& stop) { run(stop); }) {
  around_.mesh.serve(Service::proxy, [this](Rank from, std::string_view question) {
    return answer(from, question);
  });
  around_.mesh.serve(Service::failover, [this](Rank, std::string_view question) {
    if (aborted()) throw Failure("its communicator has failed");
    const auto lock = visit();
    return bond_.answer(question);
  });
  try {
    try_first_link();
  } catch (...) {
    stop_serving();
    throw;
  }
  if (!around_.device.info().is_gpu() && usable_cores() < 2 * around_.mesh.ranks()) {
    idle_work_.emplace(around_.status, [this](bool last) { return work_for_kernel(last); });
  }
}

void Proxy::stop_serving() {
  around_.mesh.serve(Service::proxy, nullptr);
  around_.mesh.serve(Service::failover, nullptr);
}

Proxy::~Proxy() {
  stop_serving();
  ProxyCounters total;
  for (const auto& [fifo, sent] : traffic()) total += sent;
  log_.info(Subsystem::net, "rank {} sent {} bytes in {} steps, {} bytes with no staging",
            around_.mesh.rank(), total.payload, total.steps, total.unstaged);
}

std::unique_lock<std::mutex> Proxy::visit() {
  ++visitors_;
  std::unique_lock lock(mutex_);
  --visitors_;
  last_activity_ = Clock::now();
  needed_.notify_one();
  return lock;
}

bool Proxy::await(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
  const WaitLimit wait_limit = around_.mesh.wait_limit().at_most(limit);
  const Clock::time_point start = Clock::now();
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    if (const auto lock = visit(); condition()) return true;
    if (aborted() || wait_limit.stop.stop_requested() || Clock::now() - start > wait_limit.limit) {
      return false;
    }
  }
}

bool Proxy::aborted() const { return failed_ || kernels::load_acquire(around_.status.abort) != 0; }

void Proxy::retain(std::shared_ptr<const PostedPlan> plan) {
  const auto lock = visit();
  ServedPlan served{plan, plan->plan.program(around_.topology)};
  served.ends.resize(plan->plan.ports.size());
  for (const auto& [port, thread_block, flow, staging] : links_.ports_of(plan->plan)) {
    served.ends[port] = {staging.sends ? &links_.outflow(flow) : nullptr,
                         staging.sends ? nullptr : &links_.inflow(flow), &links_.staging(staging)};
    if (served.thread_blocks.empty() || served.thread_blocks.back() != thread_block) {
      served.thread_blocks.push_back(thread_block);
    }
  }
  plans_[plan->id] = std::move(served);
}

void Proxy::release(std::uint64_t plan) {
  const auto lock = visit();
  released_.emplace_back(kernels::load_acquire(around_.status.finished), plan);
}

void Proxy::expect_launch(bool captured) {
  if (captured) graphs_may_launch_ = true;
  ++launches_expected_;
  if (dozing_) visit();
}

void Proxy::register_buffer(std::byte* start, Bytes size) {
  const auto lock = visit();
  const std::vector<bool>& used = links_.nics_in_use();
  const int gpu = around_.topology.place(around_.mesh.rank()).gpu;
  UserBuffers::Regions regions(size > 0_B ? used.size() : 0);
  for (int nic = 0; nic < std::ssize(regions); ++nic) {
    if (!used[nic]) continue;
    try {
      if (links_.may_reach(nic, gpu)) {
        regions[nic] = register_device_memory(bond_.nic(nic), around_.device, start, size,
                                              dma_buf_use(around_.settings, around_.device));
      }
    } catch (const Failure& failure) {
      report_(fmt::format("{}: {}", around_.mesh.describe(around_.mesh.rank()), failure.what()));
      throw;
    }
    log_.info(Subsystem::reg, "{} bytes at {} {} {}", size, fmt::ptr(start),
              regions[nic] ? "are registered with" : "will be staged: they are out of reach of",
              around_.network.name(nic));
    if (!regions[nic]) regions.clear();
  }
  buffers_.add(start, size, std::move(regions));
}

void Proxy::deregister_buffer(std::byte* start, Bytes size) {
  const auto lock = visit();
  buffers_.remove(start, size);
}

bool Proxy::reaches(const std::byte* start, Bytes size) const {
  return buffers_.reaches(start, size);
}

void Proxy::drain() {
  const std::optional<LinkId> stuck = flush(around_.mesh.wait_limit().limit);
  if (!stuck || aborted()) return;
  report_(fmt::format("{}: the peer has not taken what was sent", describe(*stuck)));
}

void Proxy::linger(std::chrono::milliseconds limit) { flush(limit); }

std::optional<LinkId> Proxy::flush(std::chrono::milliseconds limit) {
  const auto lagging = [&](auto lags) {
    return std::find_if(links_.begin(), links_.end(),
                        [&](auto& entry) { return entry.first.sends && lags(entry.second); });
  };
  const auto is_busy = [](const Link& link) { return link.busy(); };
  const auto is_unsettled = [](const Link& link) {
    try {
      return !link.settled();
    } catch (const Failure&) {
      return false;  // the peer has left, so it needs nothing more
    }
  };
  const std::uint64_t finished = kernels::load_acquire(around_.status.finished);
  const auto sent = [&] {
    return launches_followed_ >= finished && lagging(is_busy) == links_.end();
  };
  if (!await(sent, limit)) {
    const auto lock = visit();
    const auto stuck = lagging(is_busy);
    return stuck != links_.end() ? std::optional(stuck->first) : std::nullopt;
  }
  {
    const auto lock = visit();
    for (auto& [id, link] : links_) {
      if (id.sends && link.connection) link.settle();
    }
  }
  await([&] { return lagging(is_unsettled) == links_.end(); }, limit);
  return std::nullopt;
}

std::map<FifoId, ProxyCounters> Proxy::traffic() {
  const auto lock = visit();
  std::map<FifoId, ProxyCounters> all;
  for (const auto& [id, link] : links_) {
    for (const auto& [key, outflow] : link.outflows) all[outflow.id()] += outflow.traffic();
  }
  return all;
}

/// Whether no kernel can start without a call that wakes the proxy first. Peers may still send
/// ahead of our receives, or ask whether all has arrived, but no kernel here waits for that.
bool Proxy::may_doze() {
  constexpr std::chrono::milliseconds kQuietBeforeDozing{50};
  const Clock::time_point now = Clock::now();
  const std::uint64_t expected = launches_expected_;
  if (std::exchange(launches_noticed_, expected) != expected) last_launch_ = now;
  return !graphs_may_launch_ && now - std::max(last_launch_, last_activity_) > kQuietBeforeDozing &&
         kernels::load_acquire(around_.status.finished) >= expected &&
         std::ranges::none_of(links_, [](const auto& entry) { return entry.second.busy(); });
}

/// Nothing can wake the proxy when a kernel starts, so it polls while one may. After a quiet spell
/// it sleeps for a small share of that spell, which is the most that it can add to the wait.
void Proxy::run(const std::stop_token& stop) {
  constexpr std::chrono::microseconds kLeastSleep{50};
  constexpr std::chrono::microseconds kMostSleep{1000};
  constexpr std::chrono::milliseconds kDoze{100};
  constexpr int kQuietPerSleep = 32;
  while (!stop.stop_requested() && !aborted()) {
    if (visitors_ > 0) {
      std::this_thread::sleep_for(kLeastSleep);
      continue;
    }
    std::unique_lock lock(mutex_);
    if (work()) {
      last_activity_ = Clock::now();
      continue;
    }
    const Clock::duration sleep = (Clock::now() - last_activity_) / kQuietPerSleep;
    if (sleep >= kLeastSleep) {
      // Set before `may_doze` reads the launches, so a new one is either seen or wakes us.
      dozing_ = true;
      const bool dozes = may_doze();
      dozing_ = dozes;
      const Clock::time_point activity = last_activity_;
      needed_.wait_for(lock, stop, dozes ? kDoze : std::min<Clock::duration>(sleep, kMostSleep),
                       [&] { return last_activity_ > activity; });
      dozing_ = false;
    } else {
      lock.unlock();
      std::this_thread::yield();
    }
  }
}

/// The proxy's thread rests meanwhile, and is woken for what the launch leaves unsent.
bool Proxy::work_for_kernel(bool last) {
  if (!last && visitors_ > 0) return false;
  const std::scoped_lock lock(mutex_);
  const bool progressed = work();
  last_activity_ = {};
  if (!last) return progressed;
  const auto is_moving = [](const auto& entry) { return entry.second.moving(); };
  while (std::ranges::any_of(links_, is_moving)) {
    if (work()) continue;
    last_activity_ = Clock::now();
    needed_.notify_one();
    break;
  }
  return progressed;
}

bool Proxy::work() {
  if (aborted()) return false;
  try {
    bool progressed = follow_launches();
    for (auto& [id, link] : links_) progressed |= link.advance();
    return bond_.poll() || progressed;
  } catch (const std::exception& error) {
    report_(error.what());
    failed_ = true;
    return false;
  }
}

bool Proxy::follow_launches() {
  for (; !released_.empty() && released_.front().first <= launches_followed_;
       released_.pop_front()) {
    plans_.erase(released_.front().second);
  }
  const std::uint64_t sequence = launches_followed_ + 1;
  if (!walk_) {
    const std::optional<kernels::Post> post = kernels::read_post(around_.status, sequence);
    if (!post) return false;
    kernels::store_release(around_.status.taken, sequence);
    walk_.emplace(plans_.at(post->plan), *post, buffers_);
  }
  const bool kernel_ended = kernels::load_acquire(around_.status.finished) >= sequence;
  const bool progressed = walk_->advance();
  if (walk_->done()) {
    walk_.reset();
    launches_followed_ = sequence;
    return true;
  }
  if (kernel_ended && !aborted()) {
    throw Failure("the kernel of rank {} ended where its proxy expected {}", around_.mesh.rank(),
                  walk_->awaited());
  }
  return progressed;
}

}  // namespace lockstep::runtime
