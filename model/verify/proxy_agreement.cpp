#include <map>

#include "model/names.hpp"
#include "model/plan/cursor.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep {
namespace {

/// The steps of one end of one FIFO, in order.
class FifoSteps {
 public:
  FifoSteps(const Program& program, const FifoUse& use)
      : at_(program, use.thread_block), use_(use) {}

  /// A step's size, and whether it is offloaded.
  std::optional<std::pair<Bytes, bool>> next() {
    for (; !at_.done(); at_.advance(), port_ = 0) {
      while (port_ < at_.instruction().ports()) {
        if (const int port = port_++; is_this_end(port)) {
          return std::pair(at_.piece(at_.instruction().move_of(port)).bytes, at_.loop().offloaded);
        }
      }
    }
    return std::nullopt;
  }

 private:
  bool is_this_end(int number) const {
    const Port& port = at_.port(number);
    const FifoId& fifo = use_.fifo;
    return port.kind == PortKind::fifo && at_.instruction().is_source(number) != use_.sends &&
           port.peer == (use_.sends ? fifo.receiver : fifo.sender) &&
           port.channel == fifo.channel && at_.loop().protocol == fifo.protocol;
  }

  Cursor at_;
  FifoUse use_;
  int port_ = 0;
};

std::string step_text(const std::optional<std::pair<Bytes, bool>>& step) {
  if (!step) return "no step";
  return fmt::format("{} {}bytes", step->first, step->second ? "offloaded " : "");
}

}  // namespace

std::uint64_t verify_proxy(const Topology& topology, const Plan& kernel, const Plan& proxy) {
  const std::array programs{kernel.program(topology), proxy.program(topology)};
  std::map<FifoId, std::array<std::optional<FifoSteps>, 2>> fifos;
  for (const int side : {0, 1}) {
    for (const FifoUse& use : fifo_uses(side == 0 ? kernel : proxy)) {
      const Rank other = side == 0 ? proxy.rank : kernel.rank;
      if (use.fifo.sender != other && use.fifo.receiver != other) continue;
      if (topology.same_node(use.fifo.sender, use.fifo.receiver)) continue;
      fifos[use.fifo][side].emplace(programs[side], use);
    }
  }
  std::uint64_t steps = 0;
  for (auto& [fifo, sides] : fifos) {
    for (std::uint64_t step = 0;; ++step, ++steps) {
      const auto in_kernel = sides[0] ? sides[0]->next() : std::nullopt;
      const auto in_proxy = sides[1] ? sides[1]->next() : std::nullopt;
      if (!in_kernel && !in_proxy) break;
      if (in_kernel == in_proxy) continue;
      throw Failure(
          "step {} of channel {} from rank {} to rank {}: the kernel has {} and the proxy {}", step,
          fifo.channel, fifo.sender, fifo.receiver, step_text(in_kernel), step_text(in_proxy));
    }
  }
  return steps;
}

}  // namespace lockstep
