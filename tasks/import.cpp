#include "tuner/data/import.hpp"

#include "model/machine/topology.hpp"
#include "tasks/data_options.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/task.hpp"
#include "tuner/data/outliers.hpp"

namespace lockstep::tasks {
namespace {

struct ImportOptions {
  std::vector<std::string> files;
  tuner::Corrections corrections;
  std::vector<std::string> names;
  Format format = Format::table;
};

Exit run_import(Session& session, const ImportOptions& options) {
  tuner::Dataset dataset = load_data(session, options.files, options.corrections, options.names);
  for (const tuner::Flagged& flagged : outliers_in(session, dataset).flagged) {
    session.warn(flagged.message());
  }
  print_dataset(session, options.format, dataset);
  session.products.dataset = std::make_shared<const tuner::Dataset>(std::move(dataset));
  return Exit::fine;
}

Work declare_import(CLI::App& app) {
  const auto options = std::make_shared<ImportOptions>();
  tuner::Corrections& given = options->corrections;
  app.add_option(
         "FILE", options->files,
         "rccl-tests, nccl-tests or TransferBench output, a dataset, a manifest of such files, or "
         "the PyTorch or Chakra traces of all ranks of a job")
      ->required();
  app.add_option_function<std::string>(
      "--collective", [&](const std::string& name) { given.collective = parse<Collective>(name); },
      "What ran. This flag and the next six supply or correct what the files say");
  app.add_option("--nodes", given.nodes, "Nodes in the job")->check(CLI::Range(1, kMaxRanks));
  app.add_option("--ranks", given.ranks, "Ranks in the job")->check(CLI::Range(1, kMaxRanks));
  app.add_option("--algo", given.algorithm, "The algorithm that was forced");
  app.add_option_function<std::string>(
      "--proto", [&](const std::string& name) { given.protocol = parse<Protocol>(name); },
      "The protocol that was forced");
  app.add_option("--channels", given.channels, "The channel count that was forced")
      ->check(CLI::Range(1, 1024));
  app.add_option("--gpu", given.gpu, "The GPU's name, such as mi355x");
  app.add_option_function<std::string>(
      "--bytes", [&](const std::string& size) { given.transfer_bytes = parse_bytes(size); },
      "The size of the transfers in a TransferBench matrix");
  add_names_option(app, options->names);
  add_format_option(app, options->format);
  return [options](Session& session) { return run_import(session, *options); };
}

}  // namespace

constinit const Task kImportTask{
    "import", "Read benchmark logs into a dataset",
    "lockstep import ring-ll.csv --nodes 2 --algo ring --proto ll --format csv", declare_import};

}  // namespace lockstep::tasks
