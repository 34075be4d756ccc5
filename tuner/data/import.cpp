#include "tuner/data/import.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "tuner/data/manifest.hpp"
#include "tuner/data/name_pattern.hpp"
#include "tuner/data/row_collector.hpp"

namespace lockstep::tuner {
namespace {

bool read_known_format(std::string_view text, RowCollector& collector) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return read_json(text, collector) || read_csv(text, collector) ||
         read_transferbench(text, collector) || read_log(text, collector);
}

void read_any_format(std::string_view text, RowCollector& collector) {
  if (read_known_format(text, collector)) return;
  throw collector.error(
      1,
      "no measurements: expected UTF-8 text from rccl-tests, nccl-tests or TransferBench, CSV with "
      "the columns collective,bytes,time_us,ranks,nodes, or a manifest");
}

class DatasetLoader {
 public:
  DatasetLoader(const Corrections& corrections, std::span<const std::string> name_patterns,
                const OnProgress& on_progress)
      : corrections_(corrections), on_progress_(on_progress) {
    for (const std::string& text : name_patterns) patterns_.push_back({text, NamePattern(text)});
  }

  Dataset load(std::span<const std::string> paths) && {
    for (const std::string& path : paths) {
      const double share = 1 / static_cast<double>(paths.size());
      const std::string text = read_file(path, kMaxDataFile);
      const std::optional<std::vector<ListedFile>> listed =
          read_manifest(text, path, dataset_.notes);
      if (!listed) {
        load_file(text, {path, {}}, share);
        continue;
      }
      for (const ListedFile& file : *listed) {
        load_file(read_file(file.path, kMaxDataFile), file,
                  share / static_cast<double>(listed->size()));
      }
    }
    for (const Pattern& pattern : patterns_) {
      if (pattern.used) continue;
      dataset_.notes.push_back(fmt::format("the pattern '{}' fits no file's name", pattern.text));
    }
    return std::move(dataset_);
  }

 private:
  struct Pattern {
    std::string_view text;
    NamePattern parsed;
    bool used = false;
  };

  /// `share` is the file's part of the whole work.
  void load_file(std::string_view text, const ListedFile& file, double share) {
    Corrections facts;
    for (Pattern& pattern : patterns_) pattern.used |= pattern.parsed.apply(file.path, facts);
    facts.take(file.facts);
    facts.take(corrections_);
    RowCollector collector(file.path, facts, dataset_);
    const auto lines = static_cast<double>(std::ranges::count(text, '\n') + 1);
    if (on_progress_) {
      collector.watch([&](int line) { on_progress_(done_ + (share * line / lines)); });
    }
    read_any_format(text, collector);
    done_ += share;
    if (on_progress_) on_progress_(done_);
  }

  const Corrections& corrections_;
  const OnProgress& on_progress_;
  std::vector<Pattern> patterns_;
  Dataset dataset_;
  double done_ = 0;
};

}  // namespace

Dataset load_dataset(std::span<const std::string> paths, const Corrections& corrections,
                     std::span<const std::string> name_patterns, const OnProgress& on_progress) {
  return DatasetLoader(corrections, name_patterns, on_progress).load(paths);
}

bool resembles_data(std::string_view start) {
  const Corrections none;
  Dataset dataset;
  RowCollector collector("", none, dataset);
  try {
    return is_manifest(start) || read_known_format(start, collector);
  } catch (const BadInput&) {
    return true;  // a reader throws only once it knows its format
  }
}

Dataset parse_dataset(std::string_view text, const std::string& name,
                      const Corrections& corrections) {
  Dataset dataset;
  RowCollector collector(name, corrections, dataset);
  read_any_format(text, collector);
  return dataset;
}

}  // namespace lockstep::tuner
