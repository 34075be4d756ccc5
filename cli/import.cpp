#include "tuner/data/import.hpp"

#include "cli/command.hpp"
#include "cli/data_options.hpp"
#include "cli/dataset_output.hpp"
#include "model/machine/topology.hpp"
#include "tuner/data/outliers.hpp"

namespace lockstep::cli {
namespace {

struct ImportOptions {
  std::vector<std::string> files;
  tuner::Corrections corrections;
  std::vector<std::string> names;
  Format format = Format::table;
};

Exit run_import(const ImportOptions& options) {
  const tuner::Dataset dataset = load_data(options.files, options.corrections, options.names);
  for (const tuner::Flagged& flagged : outliers_in(dataset).flagged) {
    warn(std::array{flagged.message()});
  }
  print_dataset(options.format, dataset);
  return Exit::fine;
}

Action declare_import(CLI::App& app) {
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
  return [options] { return run_import(*options); };
}

const Command kImport("import", "Read benchmark logs into a dataset",
                      "lockstep import ring-ll.csv --nodes 2 --algo ring --proto ll --format csv",
                      declare_import);

}  // namespace
}  // namespace lockstep::cli
