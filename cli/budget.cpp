// lockstep budget: whether a job's staging pools fit the NICs' page tables.
#include <algorithm>
#include <cstdio>

#include "backend/net/page_budget.hpp"
#include "base/plural.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "cli/terminal.hpp"
#include "runtime/proxy/job_staging.hpp"
#include "tasks/choice_options.hpp"

namespace lockstep::cli {
namespace {

struct BudgetOptions {
  std::vector<std::string> collectives{"allreduce", "allgather", "reducescatter", "broadcast",
                                       "alltoall"};
  tasks::ShapeOptions shape;
  tuner::JobOptions choice;
  tasks::SweepOptions sweep;
  std::optional<std::string> pool_bytes;
  std::size_t pools = 1;
  std::uint64_t communicators = 1;
  std::optional<std::uint64_t> entries;
  std::optional<std::string> page;
  Format format = Format::table;
};

using NamedDemands = std::vector<std::pair<std::string, runtime::NicDemand>>;

NamedDemands demands_of_job(const BudgetOptions& options) {
  const tuner::Job job = tasks::job_for(terminal(), options.shape, options.choice);
  const Topology& topology = job.topology();
  if (topology.nodes() < 2) throw BadInput("a job on one node uses no NIC: give --nodes");
  std::vector<Collective> collectives(options.collectives.size());
  std::ranges::transform(options.collectives, collectives.begin(), parse<Collective>);
  Progress progress;
  const auto show = [&](double fraction) { progress.show("planning", fraction); };
  NamedDemands named;
  for (runtime::NicDemand& demand :
       runtime::staging_of(job, collectives, options.sweep.sizes(), show)) {
    named.emplace_back(topology.machine().nics[named.size()].name, std::move(demand));
  }
  return named;
}

Bytes page_size_of(const BudgetOptions& options, const tuner::Settings& settings) {
  if (!options.page) return settings.net_shared_host_hugepages ? net::kHugePage : net::kSmallPage;
  const Bytes page = parse_bytes(*options.page);
  if (page == net::kSmallPage || page == net::kHugePage) return page;
  throw BadInput("--page is 4K or 2M, not '{}'", *options.page);
}

Exit run_budget(const BudgetOptions& options) {
  const tuner::Settings settings = tuner::Settings::from_environment();
  settings.print_warnings();
  const Bytes page = page_size_of(options, settings);
  const std::uint64_t budget = options.entries.value_or(
      settings.nic_page_entries > 0 ? settings.nic_page_entries : net::kAinicPageEntries);
  const NamedDemands demands =
      options.pool_bytes
          ? NamedDemands{{"each", {std::vector(options.pools, parse_bytes(*options.pool_bytes))}}}
          : demands_of_job(options);

  RowPrinter printer(options.format, {{"nic", "NIC", 12},
                                      {"pool_bytes", "pools (B)", 14},
                                      {"entries_4k", "on 4 KiB", 12},
                                      {"entries_2m", "on 2 MiB", 12},
                                      {"budget", "budget", 12},
                                      {"verdict", "verdict", 8}});
  printer.remark(fmt::format("page-table entries of {}, judged on {} pages",
                             counted(options.communicators, "communicator"), readable(page)));
  const auto for_all = [&](std::uint64_t each) {
    return static_cast<std::int64_t>(each * options.communicators);
  };
  std::uint64_t most = 0;
  for (const auto& [nic, demand] : demands) {
    const std::uint64_t needed = for_all(demand.entries(page));
    most = std::max(most, needed);
    printer.print({nic, for_all(demand.bytes().count), for_all(demand.entries(net::kSmallPage)),
                   for_all(demand.entries(net::kHugePage)), static_cast<std::int64_t>(budget),
                   needed <= budget ? "fits" : "over"});
  }
  if (most <= budget) return Exit::fine;
  fmt::print(stderr, "lockstep: a NIC needs {} entries on {} pages and has {}; {}\n", most,
             readable(page), budget, net::kPageEntryRemedies);
  return Exit::finding;
}

Action declare_budget(CLI::App& app) {
  constexpr std::uint64_t kMostCommunicators = 1024;
  constexpr std::size_t kMostPools = 64;
  const auto options = std::make_shared<BudgetOptions>();
  app.add_option("COLL", options->collectives, "The collectives that the job runs")
      ->capture_default_str();
  options->shape.add_to(app);
  tasks::add_choice_options(app, options->choice);
  options->sweep.add_to(app);
  const std::vector<CLI::Option*> of_a_job =
      app.get_options([&](const CLI::Option* option) { return option != app.get_help_ptr(); });
  app.add_option("--communicators", options->communicators,
                 "Like communicators that are open together (default 1)")
      ->check(CLI::Range(std::uint64_t{1}, kMostCommunicators));
  CLI::Option* given = app.add_option("--pool-bytes", options->pool_bytes,
                                      "Count pools of this size, as another library makes them");
  app.add_option("--pools", options->pools, "Such pools of one communicator on one NIC (default 1)")
      ->check(CLI::Range(std::size_t{1}, kMostPools))
      ->needs(given);
  app.add_option("--entries", options->entries,
                 "A NIC's budget (default 1048576, as on AMD's AINIC)")
      ->check(CLI::Range(std::uint64_t{1}, std::uint64_t{1} << 48U));
  app.add_option("--page", options->page, "The page size to judge by: 4K or 2M (default)");
  add_format_option(app, options->format);
  return [options, of_a_job] {
    for (const CLI::Option* option : of_a_job) {
      if (!options->pool_bytes || option->empty()) continue;
      throw BadInput("--pool-bytes stands in for a job, so it takes no {}", option->get_name());
    }
    return run_budget(*options);
  };
}

const Command kBudget("budget", "Check that a job's staging pools fit the NICs' page tables",
                      "lockstep budget alltoall --machine mi355x --nodes 16 --communicators 4",
                      declare_budget);

}  // namespace
}  // namespace lockstep::cli
