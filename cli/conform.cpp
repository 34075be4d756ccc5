// lockstep conform: the conformance suite, through the C ABI, on whatever runs the ranks.
#include <map>

#include "backend/check/cases.hpp"
#include "cli/bench/ranks.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "model/algorithms/planner.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::cli {
namespace {

struct ConformOptions {
  RankOptions ranks;
  Setup setup;
  Bytes large = 1_MiB;
  Format format = Format::table;
};

/// The cases that one communicator runs, with its choice forced.
struct Exam {
  Setup setup;
  Choice choice;
  std::vector<Collective> collectives;
};

struct Marks {
  std::int64_t calls = 0;
  std::int64_t wrong = 0;
};

/// One for each algorithm and protocol that the flags allow, on ordinary buffers and in a window.
std::vector<Exam> exams_under(const Setup& flags) {
  std::map<std::tuple<Algorithm, Variant, Protocol, bool>, Exam> exams;
  for (const Collective collective : every<Collective>()) {
    for (const Choice choice : choices_for(collective)) {
      for (const bool registered : {false, true}) {
        if (!flags.choice.allows(choice)) continue;
        if (registered && !runtime::can_use_windows(collective)) continue;
        Exam& exam = exams[{choice.algorithm, choice.variant, choice.protocol, registered}];
        exam.choice = choice;
        exam.setup = flags;
        exam.setup.choice = flags.choice.forcing(choice);
        exam.setup.choice.registered = registered;
        exam.collectives.push_back(collective);
      }
    }
  }
  std::vector<Exam> listed;
  listed.reserve(exams.size());
  for (auto& [key, exam] : exams) {
    exam.setup.settings = exam.setup.choice.settings();
    listed.push_back(std::move(exam));
  }
  return listed;
}

std::vector<check::Case> cases_of(const Exam& exam, int ranks, Bytes large, std::uint64_t salt) {
  std::vector<check::Case> cases;
  for (const Collective collective : exam.collectives) {
    std::ranges::copy(check::shape_cases(collective, ranks, large, salt),
                      std::back_inserter(cases));
    if (collective != Collective::allreduce) continue;
    std::ranges::copy(check::arithmetic_cases(), std::back_inserter(cases));
  }
  for (check::Case& one : cases) one.registered = exam.setup.choice.registered;
  return cases;
}

/// Collective. The marks are the whole job's.
Marks sit(const Exam& exam, std::span<const check::Case> cases, runtime::Mesh& mesh,
          int local_rank) {
  const Library library = Library::ours();
  Participant self(exam.setup, library, mesh, local_rank);
  std::vector<check::Trial> trials;
  Bytes largest;
  for (const check::Case& one : cases) {
    trials.push_back(self.trial(one.call(mesh.ranks(), mesh.rank()), one.placement, trials.size()));
    largest = std::max(largest, trials.back().image_bytes());
  }
  self.open(largest);
  const Topology topology = runtime::communicator_of(self.comm())->topology();

  Marks marks;
  std::int64_t wrong_here = 0;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (obstacle(topology, trials[i].pattern().call, exam.choice)) continue;
    const client::LibraryCall call = self.call_of(trials[i]);
    const check::TrialResult verdict = self.checked(std::cref(call), trials[i]);
    ++marks.calls;
    if (verdict.wrong == 0) continue;
    wrong_here += static_cast<std::int64_t>(verdict.wrong);
    fmt::print(stderr, "rank {}, {}: {}\n", mesh.rank(), cases[i].name(), verdict.first);
  }
  self.close();
  for (const runtime::Packet& packet : mesh.all_gather("marking", runtime::pack(wrong_here))) {
    marks.wrong += runtime::unpack<std::int64_t>(packet);
  }
  return marks;
}

Exit run_conform(const ConformOptions& options) {
  Ranks ranks(options.ranks);
  const std::vector<Exam> exams = exams_under(options.setup);
  std::optional<RowPrinter> printer;
  Marks total;
  ranks.each(options.setup.choice.settings(), [&](runtime::Mesh& mesh, int local_rank) {
    for (std::uint64_t salt = 0; const Exam& exam : exams) {
      const Marks marks =
          sit(exam, cases_of(exam, mesh.ranks(), options.large, ++salt), mesh, local_rank);
      if (mesh.rank() != Rank{0} || marks.calls == 0) continue;
      if (!printer) {
        printer.emplace(options.format, std::vector<Column>{{"algo", "algo", 14},
                                                            {"proto", "proto"},
                                                            {"buffers", "buffers", 12},
                                                            {"calls", "calls"},
                                                            {"wrong", "#wrong"}});
      }
      const ChoiceOptions& forced = exam.setup.choice;
      printer->print({forced.algorithms, forced.protocols,
                      forced.registered ? "registered" : "ordinary", marks.calls, marks.wrong});
      total = {total.calls + marks.calls, total.wrong + marks.wrong};
    }
  });
  if (!ranks.leads()) return Exit::fine;
  if (!printer) throw BadInput("this job can run none of the choices that the flags allow");
  printer->remark(fmt::format("{} calls, {} wrong values", total.calls, total.wrong));
  return total.wrong > 0 ? Exit::finding : Exit::fine;
}

Action declare_conform(CLI::App& app) {
  const auto options = std::make_shared<ConformOptions>();
  options->ranks.add_to(app);
  options->setup.choice.add_lists_to(app);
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
