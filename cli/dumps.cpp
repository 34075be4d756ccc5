// lockstep dumps: merge the ranks' flight records, and say what went wrong.
#include "cli/job_output.hpp"
#include "runtime/recorder/dump_file.hpp"
#include "tasks/data_options.hpp"

namespace lockstep::cli {
namespace {

struct DumpsFlags : JobOutput {
  std::vector<std::string> paths;
};

Action declare_dumps(CLI::App& app) {
  auto flags = std::make_shared<DumpsFlags>();
  app.add_option("DUMP", flags->paths, "Files that LOCKSTEP_DUMP_FILE made, or folders of them")
      ->required();
  flags->add_to(app);
  return [flags] {
    tasks::check_outputs({flags->trace}, flags->paths);
    return flags->print(runtime::load_dumps(flags->paths));
  };
}

const Command kDumps("dumps",
                     "Merge the ranks' dumps, and name the missing, differing or late rank",
                     "lockstep dumps calls-*.workload --trace calls.json", declare_dumps);

}  // namespace
}  // namespace lockstep::cli
