#include <set>

#include "api/tools/states.hpp"
#include "model/plan/listing.hpp"

namespace lockstep::api {
namespace {

const tasks::Products& products_of(const Result& result) { return Access::state(result).products; }

/// Its `kind`, `peer`, `channel` and `proto`.
std::array<Cell, 4> port_cells(const Port& port, Protocol protocol) {
  const Cell peer = std::int64_t{index(port.peer)};
  switch (port.kind) {
    case PortKind::input: return {"input", peer};
    case PortKind::output: return {"output", peer};
    case PortKind::scratch: return {"scratch", peer};
    default: return {"fifo", peer, std::int64_t{port.channel}, std::string(name_of(protocol))};
  }
}

}  // namespace

std::optional<Plan> Plan::of(const Result& result) {
  return products_of(result).plan ? std::optional(Plan(result)) : std::nullopt;
}

std::vector<Record> Plan::ports() const {
  const lockstep::Plan& plan = *products_of(*this).plan;
  const auto names = std::make_shared<const std::vector<std::string>>(std::vector<std::string>{
      "lane", "instruction", "move", "side", "kind", "peer", "channel", "proto"});
  std::vector<Record> records;
  for (std::int64_t lane = 0; lane < std::ssize(plan.thread_blocks); ++lane) {
    std::int64_t number = 0;
    for (const Loop& loop : plan.loops_of(plan.thread_blocks[lane])) {
      for (const Instruction& instruction : plan.instructions_of(loop)) {
        for (int port = 0; port < instruction.ports(); ++port) {
          std::vector<Cell> cells{lane, number,
                                  move_text(plan, instruction, instruction.move_of(port)),
                                  instruction.is_source(port) ? "source" : "sink"};
          std::ranges::move(port_cells(plan.ports[instruction.first_port + port], loop.protocol),
                            std::back_inserter(cells));
          records.push_back(Access::make<Record>(names, std::move(cells)));
        }
        ++number;
      }
    }
  }
  return records;
}

std::vector<int> Plan::peers() const {
  const lockstep::Plan& plan = *products_of(*this).plan;
  std::set<int> others;
  for (const Port& port : plan.ports) {
    if (port.peer != plan.rank) others.insert(index(port.peer));
  }
  return {others.begin(), others.end()};
}

std::string Plan::listing() const { return products_of(*this).listing(); }

}  // namespace lockstep::api
