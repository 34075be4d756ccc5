#include "backend/sim/network.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <deque>
#include <exception>
#include <simgrid/kernel/Timer.hpp>
#include <simgrid/kernel/routing/NetZoneImpl.hpp>
#include <simgrid/s4u/Comm.hpp>
#include <simgrid/s4u/Engine.hpp>
#include <simgrid/s4u/Host.hpp>
#include <simgrid/s4u/Link.hpp>
#include <simgrid/s4u/NetZone.hpp>
#include <string>
#include <thread>
#include <utility>
#include <vector>

// It compiles only after another of SimGrid's headers.
#include <simgrid/version.h>

#include "base/forks.hpp"
#include "base/progress.hpp"

// SimGrid keeps in a thread-local *context* whose turn it is, and reports the end of a flow only if
// the engine's own context started it. So a thread takes that context before it uses the engine.
// SimGrid exports these two functions, but does not install their header.
namespace simgrid::kernel::context {
class Context {
 public:
  static Context* self();
  static void set_current(Context* self);
};
}  // namespace simgrid::kernel::context

namespace lockstep::sim {
namespace {

namespace s4u = simgrid::s4u;
namespace routing = simgrid::kernel::routing;
using simgrid::kernel::context::Context;
using Seconds = std::chrono::duration<double>;

/// A zone whose one route is whatever it was last told. Cluster does the routing, so SimGrid needs
/// two hosts, however many ranks there are.
///
/// S4U has neither a route for each flow nor a timer without an actor, so this file uses two
/// headers of SimGrid's kernel. SimGrid installs them, but does not promise that they stay the
/// same.
class OneRouteZone : public routing::NetZoneImpl {
 public:
  explicit OneRouteZone(const std::string& name) : NetZoneImpl(name) {}

#if SIMGRID_VERSION < 40000
  // SimGrid 4 gave these their names, and made its own root zone. Before, the first zone was that.
  s4u::Host* add_host(const std::string& name, const std::vector<double>& speeds) {
    return create_host(name, speeds);
  }
  s4u::Link* add_link(const std::string& name, const std::vector<double>& bandwidths) {
    return create_link(name, bandwidths);
  }
  void join_platform(s4u::Engine&) {}
#else
  void join_platform(s4u::Engine& engine) { set_parent(engine.get_netzone_root()->get_impl()); }
#endif

  std::vector<simgrid::kernel::resource::StandardLinkImpl*> route;

 private:
  void get_local_route(const routing::NetPoint*, const routing::NetPoint*, routing::Route* into,
                       double*) override {
    into->link_list_ = route;
  }
};

/// SimGrid takes over these signals when it starts. They are the application's.
class KeptSignals {
 public:
  KeptSignals() {
    for (auto& [number, action] : kept_) sigaction(number, nullptr, &action);
    sigaltstack(nullptr, &stack_);
  }
  ~KeptSignals() {
    for (const auto& [number, action] : kept_) sigaction(number, &action, nullptr);
    sigaltstack(&stack_, nullptr);
  }

 private:
  std::array<std::pair<int, struct sigaction>, 2> kept_{{{SIGINT, {}}, {SIGSEGV, {}}}};
  stack_t stack_{};
};

void set_bandwidth(s4u::Link& link, double bytes_per_s) {
  if (link.get_bandwidth() != bytes_per_s) link.set_bandwidth(bytes_per_s);
}

}  // namespace

/// Lives as long as the process. Links cannot be destroyed, so each simulation reuses them.
class FlowNetwork::Engine {
 public:
  static Engine& instance() {
    static Engine& engine = []() -> Engine& {
      const KeptSignals kept;
      auto* made = new Engine;
      hold_during_forks(made->mutex);
      return *made;
    }();
    return engine;
  }

  std::mutex mutex;
  double epoch = 0;  ///< SimGrid's clock when this simulation began

  void begin(std::span<const Rate> capacities) {
    Context::set_current(context_);
    epoch = s4u::Engine::get_clock();
    for (std::size_t i = 0; i < capacities.size(); ++i) {
      if (i == links_.size()) links_.push_back(new_link());
      set_bandwidth(*links_[i], capacities[i].bytes_per_s);
    }
  }

  void at(double clock, Callback callback) {
    drained_ = false;
    simgrid::kernel::timer::Timer::set(std::max(clock, s4u::Engine::get_clock()),
                                       [this, callback = std::move(callback)] { call(callback); });
  }

  void send(std::span<const Use> route, double bytes, Seconds at_least, Callback on_arrival) {
    if (!running_) {
      return at(epoch, [=, this, uses = std::vector(route.begin(), route.end())] {
        send(uses, bytes, at_least, on_arrival);
      });
    }
    if (idle_.empty()) idle_.push_back(&flows_.emplace_back(Flow{.pace = new_link()}));
    Flow& flow = *idle_.back();
    idle_.pop_back();
    zone_->route.clear();
    for (const Use use : route) {
      zone_->route.insert(zone_->route.end(), use.weight, links_[use.link]->get_impl());
    }
    if (at_least > Seconds::zero()) {
      set_bandwidth(*flow.pace, std::ceil(bytes) / at_least.count());
      zone_->route.push_back(flow.pace->get_impl());
    }
    flow.on_arrival = std::move(on_arrival);
    flow.under_way = true;
    flow.comm = s4u::Comm::sendto_async(source_, sink_, std::llround(std::ceil(bytes)));
    flow.comm->set_data(&flow);
  }

  /// With `abandon`, lets what has started run out without calling anyone back.
  std::exception_ptr run(bool abandon) {
    stopped_ = abandon;
    running_ = true;
    if (!drained_) engine_.run();
    running_ = false;
    drained_ = true;
    return std::exchange(error_, nullptr);
  }

 private:
  struct Flow {
    s4u::Link* pace;  ///< its own, because SimGrid ignores the rate of a host-to-host Comm
    s4u::CommPtr comm;
    Callback on_arrival;
    bool under_way = false;
  };

  Engine() {
    // The defaults model TCP, and take events a nanosecond apart to be simultaneous.
    for (const char* setting : {"network/model:CM02", "network/crosstraffic:0",
                                "network/TCP-gamma:0", "surf/precision:1e-11"}) {
      s4u::Engine::set_config(setting);
    }
    zone_ = new OneRouteZone("cluster");
    zone_->join_platform(engine_);
    source_ = zone_->add_host("source", {1.0})->seal();
    sink_ = zone_->add_host("sink", {1.0})->seal();
    // The first run seals the root zone and its children. This one is neither, so it can grow.
    stock_ = new OneRouteZone("links");
    stock_->set_network_model(zone_->get_network_model());

    // From SimGrid 3.34 this signal is Comm's own; before, Comm inherits Activity's.
    s4u::Comm::on_completion_cb([this](const s4u::Activity& activity) {
      auto* flow = static_cast<const s4u::Comm&>(activity).get_data<Flow>();
      if (!std::exchange(flow->under_way, false)) return;  // a cancelled one is reported twice
      call(flow->on_arrival);
      arrived_.push_back(flow);
    });
    // SimGrid still needs a Comm while it reports the end, so its place is reused only later.
    s4u::Engine::on_time_advance_cb([this](double) {
      idle_.insert(idle_.end(), arrived_.begin(), arrived_.end());
      arrived_.clear();
    });
  }

  s4u::Link* new_link() { return stock_->add_link(std::to_string(links_made_++), {1.0})->seal(); }

  /// No exception may pass through SimGrid.
  void call(const Callback& callback) {
    if (stopped_) return;
    try {
      stop_if_interrupted();
      callback();
    } catch (...) {
      error_ = std::current_exception();
      stop();
    }
  }

  /// Thousands of flows would take minutes to end by themselves, since each end shares the links
  /// anew. They are cancelled from a timer, as SimGrid may now be going through them.
  void stop() {
    stopped_ = true;
    simgrid::kernel::timer::Timer::set(s4u::Engine::get_clock(), [this] {
      for (const Flow& flow : flows_) {
        if (flow.under_way) flow.comm->cancel();
      }
    });
  }

  static s4u::Engine& quiet_engine() {
    static std::array<std::string, 3> words{"lockstep", "--log=root.threshold:warning",
                                            "--cfg=debug/clean-atexit:no"};
    std::array<char*, 4> argv{words[0].data(), words[1].data(), words[2].data(), nullptr};
    int argc = static_cast<int>(words.size());
    return *s4u::Engine::get_instance(&argc, argv.data());
  }

  s4u::Engine& engine_ = quiet_engine();
  Context* context_ = Context::self();
  OneRouteZone* zone_ = nullptr;
  OneRouteZone* stock_ = nullptr;
  s4u::Host* source_ = nullptr;
  s4u::Host* sink_ = nullptr;
  std::vector<s4u::Link*> links_;
  int links_made_ = 0;
  std::deque<Flow> flows_;
  std::vector<Flow*> idle_;
  std::vector<Flow*> arrived_;
  bool drained_ = true;
  bool running_ = false;
  bool stopped_ = false;
  std::exception_ptr error_;
};

FlowNetwork::FlowNetwork(std::span<const Rate> capacities)
    : engine_(Engine::instance()), turn_(engine_.mutex, std::defer_lock) {
  // Another thread's simulation may be long, and this one can be stopped meanwhile.
  while (!turn_.try_lock()) {
    stop_if_interrupted();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  engine_.begin(capacities);
}

FlowNetwork::~FlowNetwork() { engine_.run(true); }

Time FlowNetwork::now() const { return Seconds{s4u::Engine::get_clock() - engine_.epoch}; }

void FlowNetwork::at(Time time, Callback callback) {
  engine_.at(engine_.epoch + Seconds{time}.count(), std::move(callback));
}

void FlowNetwork::send(std::span<const Use> route, double bytes, Time at_least,
                       Callback on_arrival) {
  if (route.empty() || bytes <= 0) return at(now() + at_least, std::move(on_arrival));
  engine_.send(route, bytes, at_least, std::move(on_arrival));
}

void FlowNetwork::run() {
  if (const std::exception_ptr error = engine_.run(false)) std::rethrow_exception(error);
}

}  // namespace lockstep::sim
