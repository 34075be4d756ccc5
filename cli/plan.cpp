// lockstep plan: one rank's plan for one call.
#include "base/plural.hpp"
#include "cli/call_options.hpp"
#include "cli/command.hpp"
#include "model/algorithms/planner.hpp"
#include "model/plan/listing.hpp"

namespace lockstep::cli {
namespace {

struct PlanOptions : CallOptions {
  int rank = 0;
};

void print_moves(const Plan& plan, Format format) {
  RowPrinter printer(format, {{"rank"},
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
          printer.print({cell(plan.rank), cell(thread_block), std::string(name_of(loop.protocol)),
                         cell(loop.begin.count), cell(loop.end.count), cell(loop.passes()),
                         cell(loop.slices), cell(loop.slice.count), cell(number),
                         cell(instruction.repeat), move_text(plan, instruction, move)});
        }
        ++number;
      }
    }
  }
}

Exit print_plan(const PlanOptions& options) {
  const tuner::Job job = job_for(options.shape, options.choice);
  const Topology& topology = job.topology();
  const Rank rank{options.rank};
  const auto [call, choice] = job.select(options.collective, options.bytes, rank);
  const Plan result = plan(topology, call, choice, rank);
  if (options.format != Format::table) {
    print_moves(result, options.format);
    return Exit::fine;
  }
  fmt::print("# {}\n# rank {}: {}, {}, hash {:016x}\n{}", call_title(topology, call), rank,
             tuner::describe(choice), counted(channels_used(topology, call, choice), "channel"),
             hash(result), listing(result));
  return Exit::fine;
}

Action declare_plan(CLI::App& app) {
  auto options = std::make_shared<PlanOptions>();
  options->add_to(app);
  app.add_option("--rank", options->rank, "Whose plan to print (default 0)");
  return [options] { return print_plan(*options); };
}

const Command kPlan("plan", "Print the plan that a rank runs for a call",
                    "lockstep plan allreduce --machine mi300x --bytes 1M --algo ring --channels 2",
                    declare_plan);

}  // namespace
}  // namespace lockstep::cli
