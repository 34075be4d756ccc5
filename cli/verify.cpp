// lockstep verify: prove the plans of all ranks for one call.
#include "cli/call_options.hpp"
#include "cli/command.hpp"
#include "model/algorithms/planner.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep::cli {
namespace {

struct VerifyOptions : CallOptions {
  bool exact = false;
};

Exit prove(const VerifyOptions& options) {
  const Job job(options.shape, options.choice);
  const Topology& topology = job.topology();
  std::vector<std::vector<Call>> groups;
  std::vector<Plan> plans;
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    auto [call, choice] = job.select(options.collective, options.bytes, Rank{rank});
    plans.push_back(plan(topology, call, choice, Rank{rank}));
    groups.push_back({std::move(call)});
    if (rank == 0) require_provable(topology, plans[0]);
  }
  const Proof proof =
      verify(topology, groups, plans, options.exact ? Depth::every_step : Depth::shapes);

  const auto [call, choice] = job.select(options.collective, options.bytes);
  RowPrinter printer(options.format, {{"collective", "collective", 13},
                                      {"bytes", "size", 12},
                                      {"ranks", "ranks", 6},
                                      {"nodes", "nodes", 6},
                                      {"algo", "algo", 12},
                                      {"variant", "variant", 7},
                                      {"proto", "proto", 6},
                                      {"channels", "channels", 8},
                                      {"fifos", "fifos", 8},
                                      {"steps_run", "steps run", 10},
                                      {"result", "result", 6}});
  const auto name = [](auto value) { return std::string(name_of(value)); };
  const auto cell = [](auto number) { return static_cast<std::int64_t>(number); };
  printer.print({name(call.collective), cell(nominal_bytes(call, topology.ranks()).count),
                 cell(topology.ranks()), cell(topology.nodes()), name(choice.algorithm),
                 choice.variant == Variant::none ? Cell{} : name(choice.variant),
                 name(choice.protocol), cell(channels_used(topology, call, choice)),
                 cell(proof.fifos), cell(proof.steps), "proved"});
  return Exit::fine;
}

Action declare_verify(CLI::App& app) {
  auto options = std::make_shared<VerifyOptions>();
  options->add_to(app);
  app.add_flag("--exact", options->exact, "Run every step, also those that provably repeat others");
  return [options] { return prove(*options); };
}

const Command kVerify("verify", "Prove that a call's plans give right results and cannot deadlock",
                      "lockstep verify allreduce --machine mi300x --layout 7,8 --bytes 4G",
                      declare_verify);

}  // namespace
}  // namespace lockstep::cli
