// lockstep conform: the conformance suite, through the C ABI, on whatever runs the ranks.
#include "bench/conformance.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "cli/rank_options.hpp"
#include "cli/terminal.hpp"
#include "tasks/choice_options.hpp"

namespace lockstep::cli {
namespace {

struct ConformOptions {
  bench::RankOptions ranks;
  bench::Setup setup;
  Bytes large = 1_MiB;
  Format format = Format::table;
};

Exit run_conform(const ConformOptions& options) {
  const bench::Ranks ranks(options.ranks);
  bench::Setup setup = options.setup;
  setup.settings = tasks::settings_for(terminal(), setup.options);
  std::optional<RowPrinter> printer;
  if (ranks.leads()) {
    printer.emplace(options.format, std::vector<Column>{{"algo", "algo", 14},
                                                        {"proto", "proto"},
                                                        {"buffers", "buffers", 12},
                                                        {"calls", "calls"},
                                                        {"wrong", "#wrong"}});
  }
  std::int64_t calls = 0;
  std::int64_t wrong = 0;
  bench::check_conformance(ranks, setup, options.large, [&](const bench::Conformance& result) {
    printer->print({result.forced.algorithms, result.forced.protocols,
                    result.forced.registered ? "registered" : "ordinary", result.calls,
                    result.wrong});
    calls += result.calls;
    wrong += result.wrong;
  });
  if (!printer) return Exit::fine;
  if (calls == 0) throw BadInput("this job can run none of the choices that the flags allow");
  printer->remark(fmt::format("{} calls, {} wrong values", calls, wrong));
  return wrong > 0 ? Exit::finding : Exit::fine;
}

Action declare_conform(CLI::App& app) {
  const auto options = std::make_shared<ConformOptions>();
  add_rank_options(app, options->ranks);
  tasks::add_choice_lists(app, options->setup.options);
  app.add_option_function<std::string>(
         "--bytes", [options](const std::string& text) { options->large = parse_bytes(text); },
         "The size of the largest calls (default 1 MiB)")
      ->type_name("SIZE");
  app.add_flag("--graph", options->setup.graph, "Capture each call in a graph, and replay it");
  add_format_option(app, options->format);
  return [options] { return run_conform(*options); };
}

const Command kConform("conform",
                       "Check every collective, algorithm, protocol, type and operator for real",
                       "lockstep conform --backend cpu --ranks 3", declare_conform);

}  // namespace
}  // namespace lockstep::cli
