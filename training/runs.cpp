#include "training/runs.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/csv_rows.hpp"
#include "base/files.hpp"

namespace lockstep::training {
namespace {

constexpr std::array kNeededRunColumns{"layers", "hidden", "heads", "seq", "gpus"};
constexpr int kAssumedVocabulary = 32'768;

bool is_runs_header(const Tokens& cells) {
  return std::ranges::count_if(cells, [](std::string_view cell) {
           return std::ranges::count(kNeededRunColumns, canonical(cell)) > 0;
         }) >= 2;
}

class RunsReader {
 public:
  RunsReader(CsvRows rows, const std::string& origin) : rows_(std::move(rows)), origin_(origin) {
    const Tokens& header = *rows_.next();
    width_ = header.size();
    for (std::size_t i = 0; i < width_; ++i) {
      const auto [column, is_new] = columns_.emplace(canonical(header[i]), i);
      if (!is_new) repeated_.insert(column->first);
    }
    for (const char* name : kNeededRunColumns) {
      if (!columns_.contains(name)) throw BadInput("{}: there is no column '{}'", where(), name);
    }
    if (columns_.contains("steps")) decimal_mark_ = rows_.decimal_mark(columns_.at("steps"));
  }

  TrainingRuns read(std::string_view series) && {
    while ((cells_ = rows_.next()) != nullptr) {
      if (is_runs_header(*cells_)) continue;
      try {
        if (canonical(cell("series")).starts_with(canonical(series))) add_run();
      } catch (const BadInput& error) {
        throw BadInput("{}: {}", where(), error.what());
      }
    }
    if (result_.runs.empty()) {
      throw BadInput("{}: there are no runs{}", origin_,
                     series.empty() ? "" : fmt::format(" of a series '{}'", series));
    }
    return std::move(result_);
  }

 private:
  std::string where() const { return fmt::format("{}:{}", origin_, rows_.line()); }

  std::string_view cell(std::string_view name) const {
    const auto column = columns_.find(canonical(name));
    if (column == columns_.end() || column->second >= cells_->size()) return "";
    if (repeated_.contains(column->first)) throw BadInput("there are two columns '{}'", name);
    const std::string_view text = (*cells_)[column->second];
    const std::string plain = canonical(text);
    return plain.empty() || plain == "n/a" || plain == "na" || plain == "nan" ? "" : text;
  }

  /// Notes, once for each column, what an empty cell is taken for.
  template <typename Value>
  Value assume(std::string_view name, Value value) {
    if (assumed_.emplace(name).second) {
      result_.notes.push_back(fmt::format("{}: there is no {}, here and perhaps below: taking {}",
                                          where(), name, value));
    }
    return value;
  }

  std::optional<double> real(std::string_view name) const {
    const std::string_view text = cell(name);
    if (text.empty()) return std::nullopt;
    const std::optional<double> value = number_in<double>(plain_number(text, decimal_mark_));
    if (!value || !(*value >= 0 && *value <= 1e9))
      throw BadInput("{} must be a number from 0 to 1000000000, not '{}'", name, text);
    return value;
  }

  /// 0 if the cell is empty.
  int count(std::string_view name) const {
    const double value = real(name).value_or(0);
    if (value != std::floor(value) || value > kMaxWidth)
      throw BadInput("{} must be a whole number up to {}, not '{}'", name, kMaxWidth, cell(name));
    return static_cast<int>(value);
  }

  int count_or(std::string_view name, int otherwise) {
    return cell(name).empty() ? assume(name, otherwise) : count(name);
  }

  bool flag(std::string_view name, bool otherwise) {
    const std::string text = canonical(cell(name));
    if (text.empty()) return assume(name, otherwise ? 1 : 0) == 1;
    if (text == "true" || text == "yes") return true;
    if (text == "false" || text == "no") return false;
    if (count(name) > 1) throw BadInput("{} must be 0 or 1, not '{}'", name, text);
    return count(name) == 1;
  }

  template <Spelled Enum>
  Enum named(std::string_view name, Enum otherwise) {
    return cell(name).empty() ? assume(name, otherwise) : parse<Enum>(cell(name));
  }

  Transformer model() {
    Transformer model{.name = std::string(cell("model")),
                      .layers = count("layers"),
                      .hidden = count("hidden"),
                      .ffn = count("ffn"),
                      .heads = count("heads"),
                      .kv_heads = count("kv_heads"),
                      .vocab = count_or("vocab", kAssumedVocabulary),
                      .gated_mlp = flag("gated_mlp", false),
                      .experts = count("experts"),
                      .top_k = count("top_k")};
    model.tied_embeddings = !model.gated_mlp;  // as in the GPT family, and not in Llama's
    return model.completed();
  }

  Layout layout() {
    const auto size = [&](std::string_view name) { return std::max(count(name), 1); };
    Layout layout{.gpus = count("gpus"),
                  .tp = size("tp"),
                  .pp = size("pp"),
                  .vpp = size("pp") > 1 ? std::max(count_or("vpp", 1), 1) : 1,
                  .cp = size("cp"),
                  .ep = size("ep"),
                  .seq = count("seq"),
                  .micro_batch = count_or("micro_batch", 1),
                  .global_batch = count("global_batch"),
                  .sharding = named("sharding", Sharding::optimizer),
                  .recompute = named("recompute", Recompute::none),
                  .precision = named("precision", Precision::bf16),
                  .overlap = flag("overlap", true),
                  .seq_parallel = size("tp") > 1 && flag("seq_parallel", true)};
    if (layout.global_batch == 0) assume("global_batch", "one micro-batch for each stage");
    if (layout.global_batch == 0 && flaw_in(layout).empty()) {
      layout.global_batch = static_cast<int>(std::min<std::int64_t>(
          std::int64_t{layout.pp} * layout.dp() * layout.micro_batch, kMaxWidth));
    }
    return layout;
  }

  void add_run() {
    if (result_.runs.size() == kMaxRuns) throw BadInput("there are over {} runs", kMaxRuns);
    const auto beyond = std::span(*cells_).subspan(std::min(width_, cells_->size()));
    if (!std::ranges::all_of(beyond, &std::string_view::empty))
      throw BadInput("the row has {} fields and the header has {}", cells_->size(), width_);
    TrainingRun run{.series = std::string(cell("series")),
                    .model = model(),
                    .layout = layout(),
                    .where = where()};
    if (const std::string flaw = flaw_in(run.layout, run.model); !flaw.empty())
      throw BadInput("{}", flaw);
    if (const double seconds = real("step_s").value_or(0); seconds > 0) {
      run.measured = Time{seconds * 1e6};
    } else if (const double rate = real("tokens_s_gpu").value_or(0); rate > 0) {
      run.measured = Time{run.layout.tokens_in_step() / run.layout.gpus / rate * 1e6};
    }
    result_.runs.push_back(std::move(run));
  }

  CsvRows rows_;
  const std::string& origin_;
  std::size_t width_ = 0;
  std::map<std::string, std::size_t> columns_;
  std::set<std::string> repeated_;
  char decimal_mark_ = '.';
  const Tokens* cells_ = nullptr;
  std::set<std::string, std::less<>> assumed_;
  TrainingRuns result_;
};

}  // namespace

TrainingRuns parse_runs(std::string_view text, const std::string& origin, std::string_view series) {
  std::optional<CsvRows> rows = CsvRows::find(text, origin, is_runs_header);
  if (!rows) {
    throw BadInput("{}: expected UTF-8 CSV with at least the columns {}", origin,
                   fmt::join(kNeededRunColumns, ","));
  }
  return RunsReader(std::move(*rows), origin).read(series);
}

TrainingRuns load_runs(const std::string& path, std::string_view series) {
  return parse_runs(read_file(path, kMaxRunsFile), path, series);
}

}  // namespace lockstep::training
