// The task `verify`: prove the plans of all ranks for one call.
#include "base/progress.hpp"
#include "tasks/call_options.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

struct VerifyOptions : CallOptions {
  bool exact = false;
};

Exit prove(Session& session, const VerifyOptions& options) {
  const tuner::Job job = job_for(session, options.shape, options.choice);
  const Topology& topology = job.topology();
  Proof proof;
  session.timed("proving", [&] {
    proof = job.prove(options.collective, options.bytes,
                      options.exact ? Depth::every_step : Depth::shapes);
  });
  const Call call = job.call(options.collective, options.bytes);
  const Choice choice = job.choice(options.collective, options.bytes);
  const std::unique_ptr<Rows> rows = session.rows(options.format, {{"collective", "collective", 13},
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
  rows->print({name(call.collective), cell(nominal_bytes(call, topology.ranks()).count),
               cell(topology.ranks()), cell(topology.nodes()), name(choice.algorithm),
               choice.variant == Variant::none ? Cell{} : name(choice.variant),
               name(choice.protocol), cell(choice.channels), cell(proof.fifos), cell(proof.steps),
               "proved"});
  return Exit::fine;
}

Work declare_verify(CLI::App& app) {
  auto options = std::make_shared<VerifyOptions>();
  options->add_to(app);
  app.add_flag("--exact", options->exact, "Run every step, also those that provably repeat others");
  return [options](Session& session) { return prove(session, *options); };
}

}  // namespace

constinit const Task kVerifyTask{
    "verify", "Prove that a call's plans give right results and cannot deadlock",
    "lockstep verify allreduce --machine mi300x --layout 7,8 --bytes 4G", declare_verify};

}  // namespace lockstep::tasks
