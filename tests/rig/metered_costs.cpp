#include "tests/rig/metered_costs.hpp"

#include <cmath>

#include "model/machine/machine_file.hpp"
#include "model/names.hpp"

namespace lockstep::test {
namespace {

/// MSCCL++ publishes 5.4 us for an all-reduce of 1 KiB on MI300X, and the meter gives a kernel like
/// theirs 2.9. The meter cannot see the difference, which is the launch.
constexpr Time kDispatch{2.5};

std::vector<MeteredCall> calls_to_sample() {
  std::vector<MeteredCall> calls;
  const auto add = [&](Collective collective, const char* algorithm, Protocol protocol, Bytes bytes,
                       int ranks = 8, bool registered = false) {
    calls.push_back({collective,
                     bytes,
                     ranks,
                     {.algorithms = algorithm,
                      .protocols = std::string(name_of(protocol)),
                      .channels = 1,
                      .registered = registered}});
  };
  for (const Protocol protocol : every<Protocol>()) {
    for (const Bytes bytes : {1_KiB, 12_KiB})
      add(Collective::allreduce, "oneshot", protocol, bytes);
    for (const Bytes bytes : {8_KiB, 96_KiB}) {
      add(Collective::allreduce, "twoshot", protocol, bytes);
      add(Collective::allgather, "direct", protocol, bytes);
    }
    for (const Bytes bytes : {1_KiB, 192_KiB})
      add(Collective::allreduce, "ring", protocol, bytes, 4);
    add(Collective::allreduce, "ring", protocol, 8_KiB);
    add(Collective::allreduce, "tree", protocol, 1_KiB, 4);
    add(Collective::broadcast, "ring", protocol, 96_KiB, 4);
  }
  for (const Bytes bytes : {8_KiB, 64_KiB, 256_KiB}) {
    add(Collective::allreduce, "twoshot", Protocol::simple, bytes, 8, true);
    add(Collective::allgather, "direct", Protocol::simple, bytes, 8, true);
  }
  return calls;
}

double squared_error(std::span<const CostSample> samples, const MeteredCosts& costs) {
  double sum = 0;
  for (const CostSample& sample : samples) sum += std::pow(std::log1p(sample.error(costs)), 2);
  return sum;
}

/// Multiplies or divides `figure` by `factor`, if that lowers the error.
template <typename Figure, typename Error>
void improve(Figure& figure, double factor, Error error) {
  for (const double by : {factor, 1 / factor}) {
    const Figure kept = figure;
    const double before = error();
    figure = figure * by;
    if (error() >= before - 1e-7) figure = kept;
  }
}

}  // namespace

double CostSample::error(const MeteredCosts& costs) const {
  constexpr Rate kUnlimited = Rate::gb_per_s(1e6);
  Performance performance{.memory_rate = kUnlimited,
                          .gpu_link_rate = kUnlimited,
                          .pcie_rate = kUnlimited,
                          .metered = costs};
  return (demand.time(performance) - costs.dispatch) / metered - 1;
}

std::vector<CostSample> sample_costs(emulator::CodeObject& code) {
  Machine machine = preset_for_arch(code.arch());
  if (!machine.performance.metered) throw Failure("{} has no [metered] table", machine.name);
  std::vector<CostSample> samples;
  for (const MeteredCall& call : calls_to_sample()) {
    const Metered metered = meter_call(code, call);
    const Call made = call.options.call(call.collective, call.bytes, call.ranks, Rank{0});
    samples.push_back({fmt::format("{} of {} on {} ranks, {} {}{}", call.collective,
                                   readable(call.bytes), call.ranks, call.options.algorithms,
                                   call.options.protocols, made.registered ? ", in windows" : ""),
                       Demand(job_of(machine, {call.ranks}), made, metered.choice),
                       Time{metered.reading.us}});
  }
  return samples;
}

MeteredCosts fit_costs(std::span<const CostSample> samples) {
  constexpr Time kStep{1};
  constexpr Rate kRate = Rate::gb_per_s(10);
  MeteredCosts costs{.dispatch = kDispatch, .hop = Time{emulator::kNominal.hop / 1000}};
  costs.kernels.fill({kStep, {kStep, kStep, kStep}, {kRate, kRate, kRate}});
  const auto error = [&] { return squared_error(samples, costs); };
  for (const double factor : {1.5, 1.2, 1.05, 1.01}) {
    for (int sweep = 0; sweep < 12; ++sweep) {
      for (KernelCosts& kernel : costs.kernels) {
        improve(kernel.entry, factor, error);
        for (const Protocol protocol : every<Protocol>()) {
          improve(kernel.step[protocol], factor, error);
          improve(kernel.thread_block_rate[protocol], factor, error);
        }
      }
    }
  }
  // Only Simple runs in windows.
  KernelCosts& windows = costs.kernels.back();
  windows.step.ll = windows.step.ll128 = windows.step.simple;
  windows.thread_block_rate.ll = windows.thread_block_rate.ll128 = windows.thread_block_rate.simple;
  return costs;
}

}  // namespace lockstep::test
