#include "probe/syntax.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/tokens.hpp"

namespace lockstep::probe {
namespace {

constexpr std::string_view kStorageLetters = "CHGU";
constexpr std::string_view kEngineLetters = "CGDBI";
constexpr std::size_t kMostOnALine = 1 << 16;

int whole_in(std::string_view word, std::string_view what, int least, int most) {
  const std::optional<int> value = number_in<int>(word);
  if (!value || *value < least || *value > most) {
    throw BadInput("{} is '{}': expected a number from {} to {}", what, word, least, most);
  }
  return *value;
}

void require_few(std::size_t transfers) {
  if (transfers > kMostOnALine) throw BadInput("the line makes over {} transfers", kMostOnALine);
}

/// Walks one word, such as "R1G[0..3]C0".
class WordScanner {
 public:
  explicit WordScanner(std::string_view word) : word_(word), rest_(word) {}

  bool done() const { return rest_.empty(); }
  bool take(char letter) {
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }
  char letter() {
    if (done()) refuse("a letter");
    const char first = rest_.front();
    rest_.remove_prefix(1);
    return first;
  }
  bool at_numbers() const { return !done() && mentions("0123456789*[", rest_.substr(0, 1)); }

  /// "3", "[0,2,4..7]", or "*" for all below `count`.
  std::vector<int> numbers(std::size_t count) {
    if (!at_numbers()) refuse("a number");
    if (take('*')) return span_of(0, static_cast<int>(count) - 1);
    if (!take('[')) return {number()};
    std::vector<int> all;
    do {
      const int first = number();
      const std::vector<int> more = span_of(first, take('.') && take('.') ? number() : first);
      all.insert(all.end(), more.begin(), more.end());
      require_few(all.size());
    } while (take(','));
    if (!take(']')) refuse("']'");
    return all;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw BadInput("'{}': expected {} after '{}'", word_, expected,
                   word_.substr(0, word_.size() - rest_.size()));
  }

 private:
  int number() {
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    if (digits.empty()) refuse("a number");
    rest_.remove_prefix(digits.size());
    return whole_in(digits, "an index", 0, kMaxRanks);
  }

  std::vector<int> span_of(int first, int last) const {
    if (last < first) throw BadInput("'{}' names no device", word_);
    std::vector<int> all(last - first + 1);
    std::iota(all.begin(), all.end(), first);
    return all;
  }

  std::string_view word_;
  std::string_view rest_;
};

/// Reads triplets. Wildcards make one triplet stand for every combination.
class TripletReader {
 public:
  explicit TripletReader(const Site& site) : site_(site) {}

  Round read(std::span<const std::string_view> words) const {
    const Choices sources = locations(words[0]);
    const Choices sinks = locations(words[2]);
    require_few(sources.size() * sinks.size());
    Round round;
    for (const std::vector<Location>& from : sources) {
      for (const std::vector<Location>& to : sinks) add_engines({from, to}, words[1], round);
    }
    return round;
  }

 private:
  using Choices = std::vector<std::vector<Location>>;

  std::vector<int> nodes(WordScanner& word) const {
    return word.take('R') ? word.numbers(site_.nodes.size()) : std::vector{0};
  }

  const Node& node_at(int node) const {
    if (node < std::ssize(site_.nodes)) return site_.nodes[node];
    throw BadInput("there is no node {}: the probe has {}", node, site_.nodes.size());
  }

  const Attachment& gpu_at(int node, int gpu) const {
    const std::vector<Attachment>& gpus = node_at(node).gpus;
    if (gpu < std::ssize(gpus)) return gpus[gpu];
    throw BadInput("there is no GPU {}: node {} has {}, numbered from 0", gpu, node, gpus.size());
  }

  /// What one location may be; empty for null memory.
  std::vector<Location> alternatives(WordScanner& word) const {
    const std::vector<int> on = nodes(word);
    const char letter = word.letter();
    if (letter == 'N') {
      if (word.at_numbers()) word.numbers(1);
      return {};
    }
    if (!mentions("CBDKPHGFU", {&letter, 1})) {
      throw BadInput("unknown kind of memory '{}': expected one of G F U C P B D K H N", letter);
    }
    const Storage storage = letter == 'G'                    ? Storage::device
                            : letter == 'F' || letter == 'U' ? Storage::uncached
                            : letter == 'H'                  ? Storage::pageable
                                                             : Storage::pinned;
    const bool by_gpu = mentions("PGFU", {&letter, 1});
    const WordScanner start = word;
    std::vector<Location> found;
    for (const int node : on) {
      word = start;
      for (const int i :
           word.numbers(by_gpu ? node_at(node).gpus.size() : node_at(node).numa_nodes)) {
        found.push_back({node, storage, letter == 'P' ? gpu_at(node, i).numa : i});
      }
      require_few(found.size());
    }
    return found;
  }

  Choices locations(std::string_view text) const {
    Choices choices(1);
    for (WordScanner word(text); !word.done();) {
      const std::vector<Location> next = alternatives(word);
      if (next.empty()) continue;
      require_few(choices.size() * next.size());
      if (choices.front().size() == kMostPlaces)
        throw BadInput("'{}' has too many locations", text);
      Choices longer;
      for (const std::vector<Location>& earlier : choices) {
        for (const Location& place : next) longer.emplace_back(earlier).push_back(place);
      }
      choices = std::move(longer);
    }
    return choices;
  }

  void add_engines(Transfer transfer, std::string_view text, Round& round) const {
    WordScanner word(text);
    const std::vector<int> on =
        text.starts_with('R') ? nodes(word) : std::vector{home_of(transfer)};
    const char letter = word.letter();
    const std::size_t engine = kEngineLetters.find(letter == 'N' ? 'I' : letter);
    if (engine == std::string_view::npos) {
      throw BadInput("unknown executor '{}': expected one of C G D B I N", letter);
    }
    transfer.engine = static_cast<Engine>(engine);
    for (const int node : on) {
      transfer.node = node;
      WordScanner rest = word;
      if (transfer.engine == Engine::nic) {
        add_nics(transfer, letter == 'N', rest, round);
      } else {
        for (const int device :
             rest.numbers(letter == 'C' ? node_at(node).numa_nodes : node_at(node).gpus.size())) {
          round.emplace_back(transfer).device = device;
        }
        // TransferBench prints ".*" for any of a GPU's dies or copy engines.
        if (letter != 'C' && rest.take('.') && !rest.take('*')) {
          throw BadInput(
              "'{}': the probe cannot choose a GPU's die or copy engine; leave out the '.' and "
              "what follows",
              text);
        }
      }
      if (!rest.done()) rest.refuse("nothing");
      require_few(round.size());
    }
  }

  /// An executor that names no node is on that of its first location.
  static int home_of(const Transfer& transfer) {
    const std::vector<Location>& side =
        transfer.sources.empty() ? transfer.sinks : transfer.sources;
    return side.empty() ? 0 : side.front().node;
  }

  void add_nics(Transfer transfer, bool nearest, WordScanner& word, Round& round) const {
    if (!transfer.is_copy()) throw BadInput("a nic executor takes one source and one destination");
    transfer.pulls = transfer.node != transfer.sources[0].node;
    const Location& near = transfer.pulls ? transfer.sinks[0] : transfer.sources[0];
    const Location& far = transfer.pulls ? transfer.sources[0] : transfer.sinks[0];
    const std::vector<int> own = nics(word, near, nearest);
    if (!word.take('.') && !nearest) word.refuse("'.' and the NIC at the other end");
    const std::vector<int> others = nics(word, far, nearest);
    require_few(own.size() * others.size());
    for (const int nic : own) {
      transfer.device = nic;
      for (const int other : others) round.emplace_back(transfer).far_nic = other;
    }
  }

  std::vector<int> nics(WordScanner& word, const Location& memory, bool nearest) const {
    const Node& node = node_at(memory.node);
    if (!nearest) return word.numbers(node.nics.size());
    if (!word.at_numbers() && !memory.on_gpu()) {
      const auto local = std::ranges::find(node.nics, memory.index,
                                           [](const Nic& nic) { return nic.attachment.numa; });
      return {local == node.nics.end() ? 0 : static_cast<int>(local - node.nics.begin())};
    }
    std::vector<int> found =
        word.at_numbers() ? word.numbers(node.gpus.size()) : std::vector{memory.index};
    for (int& gpu : found) {
      gpu_at(memory.node, gpu);
      gpu = node.nic_nearest(gpu);
    }
    return found;
  }

  static constexpr std::size_t kMostPlaces = 64;

  const Site& site_;
};

/// In capitals, with blanks for brackets and arrows, and none inside a list.
std::string bare_line(std::string_view line) {
  std::string bare;
  bool in_list = false;
  for (const char c : line.substr(0, line.find('#'))) {
    in_list = c == '[' || (in_list && c != ']');
    if (c == '>' && bare.ends_with('-')) bare.pop_back();
    if (in_list && c == ' ') continue;
    bare += mentions("()>", {&c, 1})
                ? ' '
                : static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  return bare;
}

Round parse_round(const Tokens& words, const Site& site, Bytes bytes) {
  constexpr int kMost = kMostOnALine;
  const int count = whole_in(words[0], "the count of transfers", -kMost, kMost);
  const bool advanced = count < 0;
  const std::size_t first = advanced ? 1 : 2;
  const std::size_t each = advanced ? 5 : 3;
  if (count == 0 || words.size() != first + each * std::abs(count)) {
    throw BadInput("expected {} and then {} times {}",
                   advanced ? "the count" : "the count, the sub-executors",
                   std::max(std::abs(count), 1),
                   advanced ? "(source executor destination sub-executors bytes)"
                            : "(source executor destination)");
  }
  Round round;
  for (std::size_t at = first; at < words.size(); at += each) {
    const int sub_executors = whole_in(words[advanced ? at + 3 : 1], "the count of sub-executors",
                                       kBestCount, kMaxSubExecutors);
    const Bytes own = advanced ? parse_bytes(words[at + 4]) : 0_B;
    for (Transfer& transfer : TripletReader(site).read(std::span(words).subspan(at))) {
      transfer.sub_executors =
          transfer.engine == Engine::dma ? std::max(sub_executors, 1) : sub_executors;
      transfer.bytes = own > 0_B ? own : bytes;
      require_runnable(transfer, site);
      round.push_back(std::move(transfer));
    }
    require_few(round.size());
  }
  return round;
}

}  // namespace

std::vector<Section> parse_transfers(std::string_view text, std::string_view origin,
                                     const Site& site, Bytes bytes) {
  std::vector<Section> sections;
  std::string echo;
  std::size_t total = 0;
  for (Lines lines(text); const std::optional<std::string_view> line = lines.next();) {
    if (const std::string_view trimmed = without_blanks(*line); trimmed.starts_with("##")) {
      echo += fmt::format("{}{}", echo.empty() ? ": " : " ", without_blanks(trimmed.substr(2)));
    }
    const std::string bare = bare_line(*line);
    if (without_blanks(bare).empty()) continue;
    try {
      Round round = parse_round(tokens_of(bare), site, bytes);
      total += round.size();
      if (total > kMaxTransfers) throw BadInput("over {} transfers", kMaxTransfers);
      const bool alone = round.size() == 1 && round.front().is_copy();
      sections.push_back({fmt::format("Test {}{}", sections.size() + 1, std::exchange(echo, "")),
                          Section::Layout::rows,
                          alone ? tuner::Load::alone : tuner::Load::mixed,
                          {std::move(round)}});
    } catch (const BadInput& cause) {
      throw BadInput("{}:{}: {}", origin, lines.number(), cause.what());
    }
  }
  if (sections.empty()) throw BadInput("{} has no transfers, such as: 1 4 (G0->G0->G1)", origin);
  return sections;
}

std::string spelled(const Transfer& transfer) {
  const bool ranked = transfer.from().node > 0 || transfer.to().node > 0;
  const auto device = [&](int node, char letter, int index) {
    return fmt::format("{}{}{}", ranked ? fmt::format("R{}", node) : "", letter, index);
  };
  const auto side = [&](const std::vector<Location>& places) {
    std::string text = places.empty() ? "N" : "";
    for (const Location& place : places) {
      text += device(place.node, kStorageLetters[static_cast<int>(place.storage)], place.index);
    }
    return text;
  };
  return fmt::format(
      "{}->{}{}->{}", side(transfer.sources),
      device(transfer.node, kEngineLetters[static_cast<int>(transfer.engine)], transfer.device),
      transfer.engine == Engine::nic ? fmt::format(".{}", transfer.far_nic) : "",
      side(transfer.sinks));
}

}  // namespace lockstep::probe
