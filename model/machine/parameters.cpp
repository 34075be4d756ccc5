#include "model/machine/parameters.hpp"

#include <vector>

#include "model/names.hpp"

namespace lockstep {
namespace {

double in_file_units(Time time) { return time.count(); }
double in_file_units(Rate rate) { return rate.gb_per_s(); }
double in_file_units(double share) { return share; }

void assign(Time& time, double value) { time = Time{value}; }
void assign(Rate& rate, double value) { rate = Rate::gb_per_s(value); }
void assign(double& share, double value) { share = value; }

/// `field` gives a reference into a Performance, whether or not that is const.
template <typename Field>
Parameter parameter(const std::string& stem, Field field, std::optional<Protocol> protocol = {}) {
  using Type = std::remove_cvref_t<decltype(field(std::declval<Performance&>()))>;
  constexpr bool kTime = std::is_same_v<Type, Time>;
  constexpr bool kRate = std::is_same_v<Type, Rate>;
  return {.name = stem + (kTime ? "_us" : "") + (kRate ? "_gb_per_s" : ""),
          .quantity = kTime ? Quantity::time : (kRate ? Quantity::rate : Quantity::share),
          .protocol = protocol,
          .get = [field](const Performance& all) { return in_file_units(field(all)); },
          .set = [field](Performance& all, double value) { assign(field(all), value); }};
}

std::vector<Parameter> list_parameters() {
  std::vector<Parameter> list;
  const auto add = [&](const char* stem, auto member) -> Parameter& {
    return list.emplace_back(parameter(stem, [member](auto& all) -> auto& { return all.*member; }));
  };
  add("launch", &Performance::launch);
  add("memory", &Performance::memory_rate).fitted = false;
  add("gpu_link", &Performance::gpu_link_rate);
  add("gpu_link_duplex", &Performance::gpu_link_duplex).fitted = false;
  add("pcie", &Performance::pcie_rate).fitted = false;
  const std::size_t essentials = list.size();
  add("local_copy", &Performance::local_copy_rate).fitted = false;
  add("host_thread", &Performance::host_thread_rate).fitted = false;
  add("copy_lane", &Performance::copy_block_rate).fitted = false;
  add("far_host_thread_share", &Performance::far_host_thread).fitted = false;
  add("socket_link", &Performance::socket_link_rate).fitted = false;
  add("graph_launch_share", &Performance::graph_launch).fitted = false;
  add("enqueue", &Performance::enqueue).fitted = false;
  add("noise", &Performance::noise);
  add("channel", &Performance::channel);
  const auto add_shared = [&](const char* stem, auto group, auto member) -> Parameter& {
    return list.emplace_back(
        parameter(stem, [=](auto& all) -> auto& { return all.*group.*member; }));
  };
  add_shared("far.nodes", &Performance::far, &FarTier::nodes).quantity = Quantity::count;
  add_shared("far.latency", &Performance::far, &FarTier::latency);
  add_shared("far.step", &Performance::far, &FarTier::step);
  add_shared("far.efficiency", &Performance::far, &FarTier::efficiency);
  add_shared("eager.bytes", &Performance::eager, &EagerLimit::bytes).quantity = Quantity::count;
  add_shared("eager.handshake", &Performance::eager, &EagerLimit::handshake);
  add_shared("nvls.latency", &Performance::nvls, &SwitchReduction::latency);
  add_shared("nvls.efficiency", &Performance::nvls, &SwitchReduction::efficiency);
  for (Parameter& later : std::span(list).subspan(essentials)) later.essential = false;

  for (const Protocol protocol : every<Protocol>()) {
    const auto add_own = [&](const char* stem, auto member) {
      const auto field = [=](auto& all) -> auto& { return all.protocols[protocol].*member; };
      list.push_back(parameter(fmt::format("{}.{}", protocol, stem), field, protocol));
    };
    add_own("step", &ProtocolPerformance::step);
    add_own("lane", &ProtocolPerformance::thread_block_rate);

    const auto add_part = [&](const std::string& stem, auto group, auto member) -> Parameter& {
      const auto field = [=](auto& all) -> auto& { return all.protocols[protocol].*group.*member; };
      return list.emplace_back(parameter(fmt::format("{}.{}", protocol, stem), field, protocol));
    };
    for (const auto& [link, hop] : {std::pair{"gpu_link", &ProtocolPerformance::gpu_link},
                                    {"pcie", &ProtocolPerformance::pcie},
                                    {"network", &ProtocolPerformance::network}}) {
      add_part(fmt::format("{}.latency", link), hop, &HopPerformance::latency);
      add_part(fmt::format("{}.efficiency", link), hop, &HopPerformance::efficiency);
    }
    for (const auto& [stem, member] : {std::pair{"proxy.step", &ProxyPerformance::step},
                                       {"proxy.message", &ProxyPerformance::message}}) {
      add_part(stem, &ProtocolPerformance::proxy, member).essential = false;
    }
    add_part("proxy.rate", &ProtocolPerformance::proxy, &ProxyPerformance::rate).essential = false;
    for (const auto& [stem, member] : {std::pair{"stream.step_factor", &StreamFactors::step},
                                       {"stream.lane_factor", &StreamFactors::thread_block_rate},
                                       {"stream.proxy_factor", &StreamFactors::proxy}}) {
      Parameter& factor = add_part(stem, &ProtocolPerformance::stream, member);
      factor.quantity = Quantity::factor;
      factor.essential = false;
    }
  }
  return list;
}

}  // namespace

std::span<const Parameter> parameters() {
  static const std::vector<Parameter> list = list_parameters();
  return list;
}

}  // namespace lockstep
