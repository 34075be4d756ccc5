// The task `plan`: one rank's plan for one call.
#include "base/plural.hpp"
#include "model/algorithms/planner.hpp"
#include "model/plan/listing.hpp"
#include "tasks/call_options.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

struct PlanOptions : CallOptions {
  int rank = 0;
};

void print_moves(Session& session, const Plan& plan, Format format) {
  const std::unique_ptr<Rows> rows = session.rows(format, {{"rank"},
                                                           {"lane"},
                                                           {"proto"},
                                                           {"begin"},
                                                           {"end"},
                                                           {"passes"},
                                                           {"slices"},
                                                           {"slice_bytes"},
                                                           {"instruction"},
                                                           {"repeat"},
                                                           {"move"}});
  const auto cell = [](auto number) { return static_cast<std::int64_t>(number); };
  for (std::size_t thread_block = 0; thread_block < plan.thread_blocks.size(); ++thread_block) {
    int number = 0;
    for (const Loop& loop : plan.loops_of(plan.thread_blocks[thread_block])) {
      for (const Instruction& instruction : plan.instructions_of(loop)) {
        for (int move = 0; move < instruction.moves; ++move) {
          rows->print({cell(plan.rank), cell(thread_block), std::string(name_of(loop.protocol)),
                       cell(loop.begin.count), cell(loop.end.count), cell(loop.passes()),
                       cell(loop.slices), cell(loop.slice.count), cell(number),
                       cell(instruction.repeat), move_text(plan, instruction, move)});
        }
        ++number;
      }
    }
  }
}

NamedCells summary_of(const Plan& plan, Choice choice, int channels) {
  const auto name = [](auto value) { return std::string(name_of(value)); };
  return {{"rank", std::int64_t{index(plan.rank)}},
          {"algo", name(choice.algorithm)},
          {"variant", choice.variant == Variant::none ? Cell{} : name(choice.variant)},
          {"proto", name(choice.protocol)},
          {"channels", std::int64_t{channels}},
          {"lanes", std::ssize(plan.thread_blocks)},
          {"scratch_bytes", static_cast<std::int64_t>(scratch_end(plan).count)},
          {"hash", fmt::format("{:016x}", hash(plan))}};
}

Exit print_plan(Session& session, const PlanOptions& options) {
  const tuner::Job job = job_for(session, options.shape, options.choice);
  const Topology& topology = job.topology();
  const Rank rank{options.rank};
  const auto [call, choice] = job.select(options.collective, options.bytes, rank);
  const auto made = std::make_shared<const Plan>(plan(topology, call, choice, rank));
  const int channels = channels_used(topology, call, choice);
  const std::string heading =
      fmt::format("# {}\n# rank {}: {}, {}, hash {:016x}\n", call_title(topology, call), rank,
                  tuner::describe(choice), counted(channels, "channel"), hash(*made));
  session.products.plan = made;
  session.products.answers.push_back(summary_of(*made, choice, channels));
  session.products.listing = [heading, made] { return heading + listing(*made); };
  if (options.format == Format::table) {
    session.print(session.products.listing());
  } else {
    print_moves(session, *made, options.format);
  }
  return Exit::fine;
}

Work declare_plan(CLI::App& app) {
  auto options = std::make_shared<PlanOptions>();
  options->add_to(app);
  app.add_option("--rank", options->rank, "Whose plan to print (default 0)");
  return [options](Session& session) { return print_plan(session, *options); };
}

}  // namespace

constinit const Task kPlanTask{
    "plan", "Print the plan that a rank runs for a call",
    "lockstep plan allreduce --machine mi300x --bytes 1M --algo ring --channels 2", declare_plan};

}  // namespace lockstep::tasks
