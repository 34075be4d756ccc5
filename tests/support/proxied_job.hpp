// Real kernels and proxies, a thread for each rank, on a topology and NICs that the test chooses.
#pragma once

#include <barrier>
#include <thread>

#include "backend/check/cases.hpp"
#include "backend/cpu/cpu_device.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/diagnosis/call_log.hpp"
#include "runtime/diagnosis/kernel_monitor.hpp"
#include "runtime/launch/plan_loader.hpp"
#include "runtime/proxy/proxy.hpp"

namespace lockstep::test {

/// Two CPU devices, each beside a NIC. The FIFOs are small, so that small calls wrap them.
inline Machine two_rail_machine() {
  Machine machine = preset_for_arch("cpu");
  set_gpu_count(machine, 2);
  machine.nics = {{"lo0", machine.gpus[0], Rate::gb_per_s(1)},
                  {"lo1", machine.gpus[1], Rate::gb_per_s(1)}};
  machine.capabilities.fifo_bytes = {16_KiB, 16_KiB, 32_KiB};
  machine.capabilities.channel_grain = {1_KiB, 1_KiB, 4_KiB};
  return machine;
}

/// TCP on loopback, standing for each of that machine's NICs.
inline std::vector<net::Port> two_loopback_ports(const runtime::Mesh& mesh) {
  std::vector<net::Port> ports;
  for (const char* name : {"lo0", "lo1"}) {
    std::vector<net::Port> one =
        net::open_tcp_ports({.secret = mesh.secret(), .interfaces = "=lo"});
    ports.push_back({name, name, std::move(one.at(0).nic)});
  }
  return ports;
}

struct ProxiedJob {
  std::vector<int> layout{1, 1};
  Machine machine = two_rail_machine();
  tuner::Variables variables{{"NCCL_SOCKET_IFNAME", "=lo"}, {"LOCKSTEP_TIMEOUT_MS", "120000"}};
  std::function<std::vector<net::Port>(const runtime::Mesh&)> ports = two_loopback_ports;
};

class ProxiedRank {
 public:
  struct Run {
    check::Case which;
    Choice choice;
    std::uint8_t nic_registered = 0;
    std::optional<Plan> proxy_plan;  ///< given to the proxy in place of the kernel's
  };

  ProxiedRank(const ProxiedJob& shape, const runtime::JobId& id, Rank rank, int ranks,
              std::function<void(std::string)> report)
      : settings(tuner::Settings::from(shape.variables)),
        log(settings.open_log()),
        mesh(id, rank, ranks, {.wait_limit = {settings.timeout}}),
        network(mesh, *device, settings, log, shape.ports(mesh)),
        job{{network.applied_to(settings.applied_to(shape.machine)),
             place_in_order(shape.machine, shape.layout)}},
        monitor(*device, job.topology, rank),
        proxy({mesh, *device, job.topology, network, settings, monitor.status()}, log,
              std::move(report)),
        loader(mesh, *device, job, &proxy) {
    mesh.barrier("starting");
  }

  int ranks() const { return mesh.ranks(); }

  /// Says what is wrong with the result; empty if nothing is.
  std::string run(const Run& run) {
    const check::Trial trial = run.which.trial(ranks(), mesh.rank(), ++seed_);
    const Call& call = trial.pattern().call;
    const auto loaded = loader.load(plan(job.topology, call, run.choice, mesh.rank()), {&call, 1});
    const std::vector<kernels::Endpoint*> endpoints = loader.endpoints_of(loaded->plan);
    if (run.proxy_plan) {
      proxy.connect(*run.proxy_plan);
      proxy.retain(std::make_shared<runtime::PostedPlan>(
          runtime::PostedPlan{loaded->id, *run.proxy_plan, loaded->calls}));
    }
    std::vector<std::byte>& image = images_.emplace_back(trial.image_bytes().count);
    trial.fill(image);
    if (run.nic_registered != 0) proxy.register_buffer(image.data(), trial.image_bytes());
    launch(*loaded, {.input = image.data() + trial.input_offset().count,
                     .output = image.data() + trial.output_offset().count,
                     .signature = runtime::signature_of(call),
                     .scalar = check::scalar_of(trial.pattern()),
                     .nic_registered = run.nic_registered});
    if (monitor.aborted()) return "aborted";
    if (run.nic_registered != 0) proxy.deregister_buffer(image.data(), trial.image_bytes());
    for (const FifoUse& use : fifo_uses(loaded->plan)) {
      const kernels::Endpoint* end = endpoints[use.port];
      if (!use.sends || !end->proxied) continue;
      published[use.fifo] += end->step - std::exchange(counted_[end], end->step);
    }
    loader.unload(*loaded);
    std::string wrong = trial.check(image).first;
    images_.pop_back();
    return wrong;
  }

  runtime::ProxyCounters total_traffic() {
    proxy.drain();
    runtime::ProxyCounters total;
    for (const auto& [fifo, traffic] : proxy.traffic()) total += traffic;
    return total;
  }

 private:
  void launch(const runtime::LoadedPlan& loaded, const kernels::Binding& binding) {
    if (loaded.plan.thread_blocks.empty()) return;
    proxy.expect_launch(/*captured=*/false);
    kernels::Launch arguments{
        .context = monitor.context(), .plan = loaded.id, .calls = 1, .bindings = {binding}};
    loaded.on_device.complete(arguments, 1, 1);
    device->launch(arguments, nullptr);
    device->flush(nullptr);
  }

  std::uint64_t seed_ = 0;
  std::map<const kernels::Endpoint*, std::uint64_t> counted_;  ///< the steps that `published` has
  std::deque<std::vector<std::byte>> images_;  ///< after an abort, one must outlast the proxy

 public:
  tuner::Settings settings;
  Log log;
  std::shared_ptr<backend::Device> device = backend::open_cpu();
  runtime::Mesh mesh;
  runtime::Network network;
  runtime::JobInfo job;
  runtime::KernelMonitor monitor;
  runtime::Proxy proxy;
  runtime::PlanLoader loader;
  /// The kernel's own count of its steps, on each FIFO that it sends to another host.
  std::map<FifoId, std::uint64_t> published;
};

/// Runs `body` on every rank. The first error, thrown or reported by a proxy, stops all kernels.
/// Returns each rank's own first error.
inline std::vector<std::string> run_ranks(const ProxiedJob& shape,
                                          const std::function<void(ProxiedRank&)>& body) {
  const int ranks = static_cast<int>(place_in_order(shape.machine, shape.layout).size());
  const runtime::JobId id = runtime::open_rendezvous({runtime::Name("127.0.0.1")});
  std::vector<std::string> errors(ranks);
  std::vector<ProxiedRank*> running;
  std::mutex mutex;
  std::barrier ending(ranks);
  const auto run_one = [&](int rank) {
    const auto report = [&, rank](const std::string& error) {
      const std::scoped_lock lock(mutex);
      if (errors[rank].empty()) errors[rank] = error;
      for (const ProxiedRank* each : running) each->monitor.abort();
    };
    std::optional<ProxiedRank> self;
    try {
      self.emplace(shape, id, Rank{rank}, ranks, report);
      {
        const std::scoped_lock lock(mutex);
        running.push_back(&*self);
      }
      self->mesh.barrier("enrolling");
      body(*self);
      self->proxy.drain();
    } catch (const Error& error) {
      report(error.what());
    }
    ending.arrive_and_wait();
    const std::scoped_lock lock(mutex);
    running.clear();
  };
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run_one, rank);
  threads.clear();
  return errors;
}

}  // namespace lockstep::test
