// TransferBench's matrices (p2p, a2a, scaling, nicrings, nicp2p) and its lines for transfers.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <span>

#include "tuner/data/line_prefix.hpp"
#include "tuner/data/row_collector.hpp"

namespace lockstep::tuner {
namespace {

/// The line with its rules, bars and commas blanked, and "GPU 03" joined into one word.
std::string transferbench_cells(std::string_view line) {
  std::string text;
  for (const unsigned char c : line) {
    const bool blank = c <= ' ' || c >= 0x80 || c == '|' || c == ',' || c == '[' || c == ']';
    const bool label = text.ends_with("GPU") || text.ends_with("CPU") || text.ends_with("NIC");
    if (!blank) {
      text += static_cast<char>(c);
    } else if (!label) {
      text += ' ';
    }
  }
  return text;
}

/// Where TransferBench's own text starts, in the lines that start with a fixed phrase.
std::size_t find_transferbench_text(std::string_view line) {
  std::size_t start = std::string_view::npos;
  for (const std::string_view phrase :
       {"TransferBench v", "Bytes Per Direction", "Unidirectional copy", "Bidirectional copy",
        "SRC+EXE\\", "SRC\\", "NumCUs", "NIC Rings benchmark", "Summary:"}) {
    start = std::min(start, line.find(phrase));
  }
  if (start == std::string_view::npos && mentions(line, "->")) start = line.find("Transfer ");
  if (start == std::string_view::npos && line.ends_with(':')) start = line.rfind("Test ");
  if (start == std::string_view::npos) return start;
  // A table's border is no part of the prefix, since the lines around the table lack it.
  return std::min(start, line.find("│"));
}

std::optional<TransferEnd> device_label(std::string_view word) {
  if (word.size() < 4 || std::isupper(static_cast<unsigned char>(word[0])) == 0) return {};
  const std::optional<std::uint16_t> number = number_in<std::uint16_t>(word.substr(3));
  const std::optional<Part> part = number ? find_named<Part>(word.substr(0, 3)) : std::nullopt;
  if (!part) return std::nullopt;
  return TransferEnd{0, *part, *number};
}

/// "G1" or "R2C0". Empty for null memory and for a list of locations.
std::optional<TransferEnd> memory_label(std::string_view word) {
  TransferEnd place;
  if (word.starts_with('R')) {
    const std::size_t letter = std::min(word.find_first_not_of("0123456789", 1), word.size());
    place.node = number_in<std::uint16_t>(word.substr(1, letter - 1)).value_or(0);
    word.remove_prefix(letter);
  }
  if (word.empty() || word[0] == 'N') return std::nullopt;
  const std::optional<std::uint16_t> number = number_in<std::uint16_t>(word.substr(1));
  if (!number) return std::nullopt;
  place.part = mentions("GFU", word.substr(0, 1)) ? Part::gpu : Part::cpu;
  place.index = *number;
  return place;
}

class TransferBenchReader {
 public:
  explicit TransferBenchReader(RowCollector& collector) : collector_(collector) {}

  bool read(std::string_view text) {
    PrefixRemover prefixes(find_transferbench_text, text);
    Lines lines(text);
    while (const std::optional<std::string_view> line = lines.next()) {
      line_ = lines.number();
      const std::string cells = transferbench_cells(prefixes.clean(*line));
      const Tokens words = tokens_of(cells);
      if (words.empty() || words[0].starts_with('#')) continue;
      if (words[0] == "Transfer" && mentions(cells, "->")) {
        take_single(words);
      } else if (!take_nic_row(words) && !take_row(words) && !take_header(words)) {
        take_title(cells, words);
      }
    }
    end_group();
    return found_;
  }

 private:
  void take_title(std::string_view text, const Tokens& words) {
    if (words[0] == "Test" || words[0] == "MAX") end_group();
    if (words[0] == "Unidirectional") load_ = Load::alone;
    if (words[0] == "Bidirectional") load_ = Load::both_ways;
    if (mentions(text, "Executor:")) dma_ = mentions(token_after(text, "Executor:"), "DMA");
    if (mentions(text, "GPU-DMA")) dma_ = true;
    if (const auto from = device_label(token_after(text, " from "))) scaled_from_ = *from;
    if (const auto size = number_in<std::uint64_t>(token_after(text, "Per Direction"))) {
      bytes_ = Bytes{*size};
    }
    // A size after a rate is a total of results.
    for (std::size_t i = 0; i + 1 < words.size() && words[i] != "GB/s"; ++i) {
      const std::optional<std::uint32_t> count = number_in<std::uint32_t>(words[i]);
      const std::optional<std::uint64_t> size = number_in<std::uint64_t>(words[i]);
      if (size && words[i + 1] == "bytes") bytes_ = Bytes{*size};
      if (count && *count <= 1024 && words[i + 1] == "queue")
        thread_blocks_ = static_cast<int>(*count);
    }
  }

  bool take_header(const Tokens& words) {
    const bool rings = words[0].starts_with("NIC") && device_label(words[0]);
    if (!rings && !words[0].starts_with("SRC") && words[0] != "NumCUs") return false;
    end_group();
    for (const std::string_view word : words) {
      if (const std::optional<TransferEnd> device = device_label(word)) columns_.push_back(*device);
    }
    nic_nodes_ = static_cast<int>(std::ranges::count(words, "Rank"));
    scaling_ = words[0] == "NumCUs";
    if (scaling_) load_ = Load::alone;
    if (rings) load_ = Load::rings;
    if (std::ranges::count(words, "STotal") > 0) load_ = Load::all_pairs;
    return true;
  }

  bool take_row(const Tokens& words) {
    if (columns_.empty() || words.size() <= columns_.size()) return false;
    const std::optional<std::uint16_t> number = number_in<std::uint16_t>(words[0]);
    const std::optional<TransferEnd> label = device_label(words[0]);
    const bool numbered = number && (number_in<double>(words.back()) || words.back() == "N/A");
    if (scaling_ || load_ == Load::rings ? !numbered : !label) return false;
    // A "<-" row holds pairs that the "->" rows hold too, and a "<->" row holds their sums.
    if (words[1].starts_with('<')) return true;
    // With SHOW_ITERATIONS, these follow each row of means.
    if (label && (words[1] == "min" || words[1] == "max" || words[1] == "sd")) return true;
    const std::size_t first = words[1] == "->" || load_ == Load::rings ? 2 : 1;
    if (words.size() < first + columns_.size())
      throw collector_.error(line_, "the row is cut short");

    for (std::size_t i = 0; i < columns_.size(); ++i) {
      TimedTransfer transfer{
          .from = label.value_or(scaled_from_), .to = columns_[i], .load = load_};
      transfer.executor = transfer.from.part == Part::cpu ? Executor::cpu
                          : dma_                          ? Executor::dma
                                                          : Executor::gpu;
      if (scaling_) transfer.sub_executors = *number;
      if (load_ == Load::rings) {
        transfer.from = {*number, Part::nic, columns_[i].index};
        transfer.executor = Executor::nic;
        transfer.sub_executors = thread_blocks_;
      }
      hold(transfer, matrix_bytes(), words[first + i]);
    }
    return true;
  }

  /// [Rank 01] bnxt_re0 GPU00 31.33 31.30 ...: every node has as many NICs.
  bool take_nic_row(std::span<const std::string_view> words) {
    const bool first = words[0] == "Rank" && words.size() > 2;
    const std::span cells = words.subspan(first ? 2 : 0);
    if (nic_nodes_ == 0 || cells.size() < 3 || !device_label(cells[1])) return false;
    if (first) next_nic_ = {number_in<std::uint16_t>(words[1]).value_or(0), Part::nic, 0};
    const int columns = static_cast<int>(cells.size()) - 2;
    if (nic_columns_ == 0) nic_columns_ = columns;
    if (columns != nic_columns_ || columns % nic_nodes_ != 0) {
      throw collector_.error(line_, "the row is cut short");
    }
    const int nics = columns / nic_nodes_;
    for (int i = 0; i < columns; ++i) {
      hold({next_nic_, {i / nics, Part::nic, i % nics}, Executor::nic, Load::alone, thread_blocks_},
           matrix_bytes(), cells[i + 2]);
    }
    ++next_nic_.index;
    return true;
  }

  /// Transfer 00 | 47.774 GB/s | 1.405 ms | 67108864 bytes | G0 -> GPU00:004 -> G1
  void take_single(const Tokens& words) {
    if (!columns_.empty()) end_group();
    found_ = true;
    ++singles_;
    const std::size_t arrow = std::ranges::find(words, "->") - words.begin();
    if (arrow < 9 || arrow + 3 >= words.size()) {
      return collector_.note(line_, "skipped a transfer whose line is not in a known form");
    }
    const std::optional<TransferEnd> from = memory_label(words[arrow - 1]);
    const std::optional<TransferEnd> to = memory_label(words[arrow + 3]);
    if (!from || !to) return collector_.note(line_, "skipped transfers that are not plain copies");
    std::string_view executor = words[arrow + 1];
    const auto sub_executors = number_in<std::uint16_t>(executor.substr(executor.rfind(':') + 1));
    executor.remove_prefix(
        std::min(executor.find_first_not_of("R0123456789"), executor.size() - 1));
    hold({.from = *from,
          .to = *to,
          .executor = executor[0] == 'G'   ? Executor::gpu
                      : executor[0] == 'C' ? Executor::cpu
                      : executor[0] == 'D' ? Executor::dma
                                           : Executor::nic,
          .sub_executors = sub_executors.value_or(0)},
         Bytes{number_in<std::uint64_t>(words[6]).value_or(0)}, words[2]);
  }

  Bytes matrix_bytes() {
    if (collector_.corrections().transfer_bytes) return *collector_.corrections().transfer_bytes;
    if (bytes_) return *bytes_;
    collector_.note(line_,
                    "the file gives rates but no size: times are for TransferBench's default of "
                    "256 MiB, unless --bytes says otherwise");
    return 256_MiB;
  }

  void hold(TimedTransfer transfer, Bytes bytes, std::string_view gb_per_s) {
    if (gb_per_s == "N/A") return;
    const std::optional<double> rate = number_in<double>(gb_per_s);
    if (rate && !std::isfinite(*rate)) {
      return collector_.note(line_, "skipped transfers that were too short to be timed");
    }
    if (!rate || !(*rate >= 0 && *rate < 1e6)) {
      throw collector_.error(line_, fmt::format("'{}' is not a rate in GB/s", gb_per_s));
    }
    if (bytes == 0_B || bytes > kMaxBytes)
      throw collector_.error(line_, "the size is out of range");
    if (*rate < 1e-4) return collector_.note(line_, "skipped transfers that failed");
    transfer.bytes = bytes;
    transfer.time = bytes / Rate::gb_per_s(*rate);
    transfer.source.line = line_;
    held_.push_back(std::move(transfer));
  }

  /// A ring's last hop, and whether a transfer ran alone, are known only at the end of its group.
  void end_group() {
    for (TimedTransfer& transfer : held_) {
      if (transfer.load == Load::rings) {
        transfer.to.node = (transfer.from.node + 1) % (held_.back().from.node + 1);
      }
      if (singles_ > 1) transfer.load = Load::mixed;
      collector_.add(transfer, transfer.source.line);
      found_ = true;
    }
    held_.clear();
    columns_.clear();
    singles_ = nic_nodes_ = nic_columns_ = 0;
  }

  RowCollector& collector_;
  int line_ = 0;
  bool found_ = false;
  std::optional<Bytes> bytes_;
  Load load_ = Load::alone;
  bool dma_ = false;
  int thread_blocks_ = 0;
  bool scaling_ = false;
  TransferEnd scaled_from_;
  std::vector<TransferEnd> columns_;
  int nic_nodes_ = 0;  ///< of a nicp2p matrix
  int nic_columns_ = 0;
  TransferEnd next_nic_{.part = Part::nic};
  int singles_ = 0;
  std::vector<TimedTransfer> held_;
};

}  // namespace

bool read_transferbench(std::string_view text, RowCollector& collector) {
  const bool likely = mentions(text, "\\DST") || mentions(text, "\\EXE") ||
                      mentions(text, "NumCUs") || mentions(text, "Transfer");
  return likely && TransferBenchReader(collector).read(text);
}

}  // namespace lockstep::tuner
