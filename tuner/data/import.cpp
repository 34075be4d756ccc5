#include "tuner/data/import.hpp"

#include "base/files.hpp"
#include "tuner/data/row_collector.hpp"

namespace lockstep::tuner {
namespace {

void read_any_format(std::string_view text, const std::string& name, const Corrections& corrections,
                     Dataset& dataset) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  RowCollector collector(name, corrections, dataset);
  if (read_json(text, collector) || read_csv(text, collector) ||
      read_transferbench(text, collector) || read_log(text, collector)) {
    return;
  }
  throw collector.error(
      1,
      "no measurements: expected UTF-8 text from rccl-tests, nccl-tests or "
      "TransferBench, or CSV with the columns collective,bytes,time_us,ranks,nodes");
}

}  // namespace

Dataset load_dataset(std::span<const std::string> paths, const Corrections& corrections) {
  Dataset dataset;
  for (const std::string& path : paths) {
    read_any_format(read_file(path, kMaxDataFile), path, corrections, dataset);
  }
  return dataset;
}

Dataset parse_dataset(std::string_view text, const std::string& name,
                      const Corrections& corrections) {
  Dataset dataset;
  read_any_format(text, name, corrections, dataset);
  return dataset;
}

}  // namespace lockstep::tuner
