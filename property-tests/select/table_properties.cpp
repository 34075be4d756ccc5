// Selection under the shipped tables and under random ones.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "tuner/select/select.hpp"

namespace lockstep::tuner {
namespace {

int draw(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }
bool one_in(int n) { return draw(1, n) == n; }

template <typename Items>
auto draw_from(const Items& items) {
  return items[draw(0, static_cast<int>(items.size()) - 1)];
}

/// On or beside a power of two, where the edges of bands are.
Bytes draw_size() { return Bytes{1ULL << draw(2, 28)} + 4_B * draw(0, 2) - 4_B; }

Condition draw_condition(Fact fact) {
  if (is_truth(fact)) return Condition::only(draw(0, 1));
  if (!is_count(fact)) return {.members = Members(draw(1, (1 << value_names(fact).size()) - 1))};
  const std::uint64_t min = draw(1, 4);
  return {min, one_in(2) ? kUnbounded.count : min + draw(0, 12)};
}

Band draw_band() {
  constexpr std::array kAlgorithms{"ring", "tree",    "direct",    "hierarchical", "oneshot",
                                   "nvls", "^direct", "ring,tree", "ce",           "twoshot"};
  Band band{.predicted = one_in(4)};
  if (!one_in(4)) band.ceiling.bytes = draw_size();
  if (one_in(8)) band.ceiling.per_rank = draw_size();
  if (one_in(8)) band.ceiling.per_channel = draw_size();
  if (one_in(8)) band.ceiling.chunk_over = draw(1, 16);
  if (one_in(8)) band.ceiling.set_by = draw_from(kThresholdVariables);
  if (!one_in(4)) band.choices.algorithms = parse_algorithms(draw_from(kAlgorithms));
  if (!one_in(4)) band.choices.protocols = member(draw_from(every<Protocol>()));
  if (one_in(3)) band.channels = draw(1, kMaxChannels);
  return band;
}

Table draw_table() {
  Table table{.origin = "random", .replace = one_in(3)};
  for (int line = 1, rules = draw(1, 6); line <= rules; ++line) {
    Rule rule{.per_peer = one_in(6), .line = line};
    for (const Fact fact : every<Fact>()) {
      if (one_in(12)) rule.conditions[fact] = draw_condition(fact);
    }
    if (one_in(6)) rule.archs = {"gfx942", "sm_90"};
    if (one_in(6)) rule.ranks_multiple_of = draw(2, 4);
    if (one_in(6)) rule.bytes_multiple_of = 16;
    if (one_in(3)) rule.min_bytes = draw_size();
    std::generate_n(std::back_inserter(rule.bands), draw(1, 3), draw_band);
    table.rules.push_back(std::move(rule));
  }
  return table;
}

/// One that the tuner format can hold. Its rules collide often.
Table draw_stock_table() {
  std::string text;
  for (int rules = draw(1, 8); rules > 0; --rules) {
    text += fmt::format("allreduce,{},{},{},{},{},{},-1,-1,{}\n", draw(0, 6), draw(6, 12),
                        one_in(2) ? "tree" : "ring", draw_from(every<Protocol>()), draw(-1, 8),
                        one_in(2) ? draw(1, 2) : -1, draw(-1, 1));
  }
  return parse_table_csv(text, "random");
}

Settings draw_settings() {
  const std::vector<Variables::value_type> options{
      {"NCCL_P2P_LL_THRESHOLD", "16384"}, {"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "1"},
      {"RCCL_DDA_ENABLE", "0"},           {"RCCL_DDA_THRESHOLD", "1M"},
      {"NCCL_MAX_NCHANNELS", "3"},        {"NCCL_PROTO", "^LL"},
      {"NCCL_P2P_DISABLE", "1"},          {"LOCKSTEP_REPRODUCIBLE", "1"}};
  Variables variables;
  std::ranges::copy_if(options, std::inserter(variables, variables.end()),
                       [](const auto&) { return one_in(8); });
  Settings settings = Settings::from(variables);
  if (!one_in(3)) settings.table = std::make_shared<Table>(draw_table());
  return settings;
}

Topology draw_topology(const Settings& settings) {
  static const std::vector<std::string_view> names = preset_names();
  const Machine machine = settings.applied_to(preset(draw_from(names)));
  std::vector<int> layout(one_in(2) ? 1 : draw(2, 3), one_in(3) ? 8 : draw(1, 4));
  if (one_in(4)) layout.back() = draw(1, 8);
  return {machine, place_in_order(machine, layout)};
}

RC_GTEST_PROP(Selection, EveryRankGetsTheSameOneRunnableChoice, ()) {
  const Settings settings = draw_settings();
  const Topology topology = draw_topology(settings);
  const Collective collective = draw_from(every<Collective>());
  RC_PRE(!is_point_to_point(collective));
  Call call = benchmark_call(collective, draw_size(), draw_from(every<DataType>()),
                             topology.ranks(), Rank{0});
  call.registered = one_in(4);

  const Explanation told = Selector(topology, settings).explain(call, Rank{0});
  RC_ASSERT(std::ranges::count(told.candidates, "", &Candidate::dropped) == 1);
  for (const int rank : {0, topology.ranks() - 1}) {
    // A rank may pass anything for an argument that the collective ignores.
    if (!has_root(collective)) call.root = Rank{rank};
    Choice choice = Selector(topology, settings).select(call, Rank{rank});
    RC_ASSERT(!obstacle(topology, call, choice));
    choice.channels = channels_used(topology, call, choice);
    RC_ASSERT(choice == told.choice);
  }
}

RC_GTEST_PROP(Selection, BothEndsOfAMessageAgreeWhateverElseTheirCallsHold, ()) {
  const Settings settings = draw_settings();
  const Topology topology = draw_topology(settings);
  const auto draw_rank = [&] { return Rank{draw(0, topology.ranks() - 1)}; };
  const Rank from = draw_rank();
  const Rank to = draw_rank();
  const Bytes size = draw_size();
  Call sender{.collective = one_in(2) ? Collective::sendrecv : Collective::alltoallv,
              .type = DataType::int8,
              .registered = true,
              .sends = {{.peer = to, .bytes = size}, {.peer = draw_rank(), .bytes = draw_size()}}};
  Call receiver{.collective = sender.collective,
                .sends = {{.peer = draw_rank(), .bytes = draw_size()}},
                .receives = {{.peer = from, .offset = 12_B, .bytes = size}}};
  const Choice choice = Selector(topology, settings).select(sender, from);
  Selector(topology, settings).select(receiver, to);
  RC_ASSERT(sender.sends[0].choice.has_value());
  RC_ASSERT(sender.sends[0].choice == receiver.receives[0].choice);
  RC_ASSERT(!obstacle(topology, sender, choice));
}

/// Where a rule stands among those that match with it, over all situations.
struct Encounters {
  bool follows_another = false;
  bool comes_first = false;
};

std::vector<Encounters> encounters_by_trial(const Table& table) {
  std::vector<Encounters> found(table.rules.size());
  for (int trial = 0; trial < 14 * 3 * 2; ++trial) {
    Situation situation{.bytes = 1_B * (trial % 14)};
    situation.set(Fact::collective, Collective::allreduce);
    situation.set(Fact::nodes, 1 + (trial / 14 % 3));
    situation.set(Fact::registered, trial / 14 / 3);
    bool first = true;
    for (std::size_t i = 0; i < table.rules.size(); ++i) {
      if (table.rules[i].match(situation) == nullptr) continue;
      (std::exchange(first, false) ? found[i].comes_first : found[i].follows_another) = true;
    }
  }
  return found;
}

RC_GTEST_PROP(Flaws, AreJustTheRulesThatTrialFindsOverlapped, ()) {
  const Table table = draw_stock_table();
  const std::vector<std::string> reported = flaws(table);
  const std::vector<Encounters> truth = encounters_by_trial(table);
  for (const Rule& rule : table.rules) {
    const auto flaw = std::ranges::find_if(reported, [&](const std::string& text) {
      return text.starts_with(fmt::format("random:{}:", rule.line));
    });
    RC_ASSERT((flaw != reported.end()) == truth[rule.line - 1].follows_another);
    if (flaw != reported.end() && flaw->find("unreachable") != std::string::npos) {
      RC_ASSERT(!truth[rule.line - 1].comes_first);
    }
  }
}

std::vector<Rule> rules_without_lines(Table table) {
  for (Rule& rule : table.rules) rule.line = 0;
  return table.rules;
}

RC_GTEST_PROP(Tables, SurviveASaveAndLoad, ()) {
  const Table ours = draw_table();
  const Table loaded = parse_table_toml(table_toml(ours), "saved");
  RC_ASSERT(rules_without_lines(loaded) == rules_without_lines(ours));
  RC_ASSERT(loaded.replace == ours.replace);

  const Table stock = draw_stock_table();
  const Table through_toml = parse_table_toml(table_toml(stock), "saved");
  RC_ASSERT(rules_without_lines(parse_table_csv(table_csv(through_toml), "saved")) ==
            rules_without_lines(stock));
}

}  // namespace
}  // namespace lockstep::tuner
