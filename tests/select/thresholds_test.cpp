// The shipped tables, at each edge and one element past it.
#include "tests/select/selection.hpp"

namespace lockstep::tuner {
namespace {

using test::Selection;
using testing::HasSubstr;
using testing::Not;
using enum Collective;

/// The rule that acts first, and what it asks for.
std::string first_rule(const Selection& job, const Call& call) {
  const std::string reason = job.selector().explain(call, Rank{0}).reasons.front();
  return reason.starts_with("table") ? reason.substr(reason.find('(')) : "no rule";
}

struct Edge {
  const char* machine;
  int nodes;
  int ranks_per_node;
  Collective collective;
  Bytes ceiling;
  std::string at;    ///< what the first rule asks for at the ceiling
  std::string past;  ///< and one element, or one pack where the rule needs them whole, past it
  Variables variables;
};

void expect_edge(const Edge& edge) {
  SCOPED_TRACE(fmt::format("{} {}x{} {} {}", edge.machine, edge.nodes, edge.ranks_per_node,
                           edge.collective, readable(edge.ceiling)));
  Variables variables = edge.variables;
  if (edge.nodes > 1 && edge.collective == allgather) variables.emplace("LOCKSTEP_TABLE", "rccl");
  const Selection job(edge.machine, edge.nodes, edge.ranks_per_node, variables);
  Call call = job.call(edge.collective, edge.ceiling);
  const auto expect = [&](const std::string& asked) {
    const std::size_t slash = asked.find('/');
    const ChoiceSet set{
        parse_algorithms(asked.substr(0, slash)),
        slash == std::string::npos ? kEverything : parse_protocols(asked.substr(slash + 1))};
    EXPECT_TRUE(set.contains(job.select(call)))
        << describe(job.select(call)) << " is not " << asked;
    EXPECT_THAT(job.reasons(call), HasSubstr("asks for " + describe(set)));
  };
  expect(edge.at);
  const bool needs_packs = edge.collective == allreduce &&
                           (edge.past != "ring" || edge.machine == std::string("gfx1250"));
  call.count += needs_packs ? 4 * job.topology().ranks() : 1;
  expect(edge.past);
}

TEST(Thresholds, DdaOnGfx942AndGfx950) {
  for (const Edge& edge : std::vector<Edge>{
           {"mi300x", 1, 8, allgather, 8_MiB, "direct", "ring"},
           {"mi300x", 1, 8, reducescatter, 8_MiB, "direct", "ring"},
           {"mi300x", 1, 8, allreduce, 8_MiB, "direct", "ring"},
           {"mi355x", 1, 8, allgather, 64_MiB, "direct", "ring"},
           {"mi355x", 1, 8, reducescatter, 128_MiB, "direct", "ring"},
           {"mi355x", 1, 8, allreduce, 128_MiB, "direct", "ring"},
           {"mi300x", 1, 8, allreduce, 64_KiB, "direct", "ring", {{"RCCL_DDA_THRESHOLD", "65536"}}},
           {"mi300x",
            1,
            8,
            allgather,
            32_MiB,
            "direct",
            "ring",
            {{"RCCL_DDA_THRESHOLD", "32M"}}}}) {
    expect_edge(edge);
  }
  for (const char* machine : {"mi300x", "mi355x"}) {
    const Selection job(machine);
    EXPECT_THAT(first_rule(job, job.call(alltoall, 4_MiB)), HasSubstr("DDA"));
    EXPECT_THAT(first_rule(job, job.call(alltoall, 4_MiB + 32_B)), Not(HasSubstr("DDA")));
  }
}

TEST(Thresholds, DdaTiersOnGfx1250) {
  const Variables::value_type no_ll128{"RCCL_DDA_LL128_THRESHOLD", "0"};
  for (const Edge& edge : std::vector<Edge>{
           {"gfx1250", 1, 4, allgather, 64_KiB, "direct/ll", "direct/ll128"},
           {"gfx1250", 1, 4, allgather, 128_MiB, "direct/ll128", "ring"},
           {"gfx1250", 1, 8, allgather, 128_KiB, "direct/ll", "direct/ll128"},
           {"gfx1250", 1, 8, allgather, 128_MiB, "direct/ll128", "ring"},
           {"gfx1250", 1, 4, reducescatter, 4_MiB, "direct/ll", "direct/ll128"},
           {"gfx1250", 1, 4, reducescatter, 224_MiB, "direct/ll128", "ring"},
           {"gfx1250", 1, 8, reducescatter, 8_MiB, "direct/ll", "direct/ll128"},
           {"gfx1250", 1, 8, reducescatter, 60_MiB, "direct/ll128", "ring"},
           {"gfx1250", 1, 8, reducescatter, 16_MiB, "direct/simple", "ring", {no_ll128}},
           {"gfx1250", 1, 4, allreduce, 32_MiB, "direct/ll", "direct/ll128"},
           {"gfx1250", 1, 4, allreduce, 256_MiB, "direct/ll128", "ring"},
           {"gfx1250",
            1,
            4,
            allreduce,
            16_MiB,
            "direct/simple",
            "ring",
            {no_ll128, {"RCCL_DDA_LL_THRESHOLD", "0"}}},
           {"gfx1250", 1, 8, allreduce, 8_MiB, "direct/ll", "direct/ll128"},
           {"gfx1250", 1, 8, allreduce, 256_MiB, "direct/ll128", "ring"},
           {"gfx1250", 1, 8, allreduce, 16_MiB, "direct/simple", "ring", {no_ll128}},
           {"gfx1250", 1, 8, alltoall, 64_KiB, "direct/ll", "direct/ll128"},
           {"gfx1250",
            1,
            8,
            allgather,
            1_MiB,
            "direct/ll",
            "direct/ll128",
            {{"RCCL_DDA_LL_THRESHOLD", "1M"}}}}) {
    expect_edge(edge);
  }
  const Selection job("gfx1250");
  EXPECT_EQ(job.select(alltoall, 8_MiB).protocol, Protocol::ll128);
  EXPECT_EQ(job.select(alltoall, 8_MiB + 32_B).protocol, Protocol::simple);
}

TEST(Thresholds, PerRankCeilingsStopAt256MiB) {
  Machine rack = preset("gfx1250");
  set_gpu_count(rack, 32);
  const Selection job(rack, 1, 32, {});
  EXPECT_EQ(describe(job.select(allgather, 256_MiB)), "direct/ll128");
  EXPECT_EQ(job.select(allgather, 256_MiB + 128_B).algorithm, Algorithm::ring);
}

TEST(Thresholds, DdaConditionsBelongToTheRowsAndNotToTheAlgorithm) {
  const Selection job("mi300x");
  const auto changed = [&](auto Call::* field, auto value) {
    Call call = job.call(allreduce, 64_KiB);
    call.*field = value;
    return call;
  };
  EXPECT_THAT(first_rule(job, changed(&Call::type, DataType::bfloat16)),
              HasSubstr("DDA all-reduce"));
  EXPECT_EQ(first_rule(job, changed(&Call::type, DataType::fp8_e4m3)), "no rule");
  EXPECT_EQ(first_rule(job, changed(&Call::op, Operator::max)), "no rule");
  EXPECT_EQ(first_rule(job, changed(&Call::count, 1001U)), "no rule");
  EXPECT_EQ(first_rule(job, changed(&Call::count, 100'004U)),
            "no rule");  // whole packs, but not for each rank
  EXPECT_EQ(first_rule(job, changed(&Call::registered, true)), "no rule");
  for (const Selection& other :
       {Selection("mi300x", 1, 7), Selection("mi300x", 2, 4), Selection("gfx1250", 1, 16)}) {
    EXPECT_EQ(first_rule(other, other.call(allreduce, 7_KiB)), "no rule");
  }
  const Selection forced("mi300x", 1, 7, {{"NCCL_ALGO", "twoshot"}});
  EXPECT_EQ(forced.select(forced.call(allreduce, 1001_B, DataType::int8)).variant,
            Variant::twoshot);
  EXPECT_NE(
      Selection("mi300x", 1, 8, {{"RCCL_DDA_ENABLE", "0"}}).select(allreduce, 64_KiB).algorithm,
      Algorithm::direct);
}

TEST(Thresholds, DirectAllGather) {
  const Variables::value_type no_dda{"RCCL_DDA_ENABLE", "0"};
  const Variables::value_type enabled{"RCCL_DIRECT_ALLGATHER_DISABLE", "0"};
  for (const Edge& edge :
       std::vector<Edge>{{"mi300x", 1, 8, allgather, 4_MiB, "direct", "ring", {no_dda}},
                         {"mi355x", 1, 8, allgather, 8_MiB, "direct", "ring", {no_dda}},
                         {"mi300x", 2, 8, allgather, 4_MiB, "direct", "^direct"},
                         {"mi355x", 3, 8, allgather, 6_MiB, "direct", "^direct"},
                         {"mi355x", 56, 1, allgather, 112_MiB, "direct", "^direct", {enabled}},
                         {"mi355x", 64, 1, allgather, 72_MiB, "direct", "^direct", {enabled}},
                         {"mi355x",
                          2,
                          8,
                          allgather,
                          1_MiB,
                          "direct",
                          "^direct",
                          {{"RCCL_DIRECT_ALLGATHER_THRESHOLD", "1M"}}}}) {
    expect_edge(edge);
  }
  const Selection twelve("mi300x", 2, 6);
  EXPECT_EQ(first_rule(twelve, twelve.call(allgather, 48_KiB)), "no rule");
  EXPECT_NE(Selection("mi300x", 2, 8, {{"RCCL_DIRECT_ALLGATHER_DISABLE", "1"}})
                .select(allgather, 64_KiB)
                .algorithm,
            Algorithm::direct);
}

TEST(Thresholds, DirectAllGatherEndsAtEightNodesOnAinic) {
  const auto is_direct = [](bool ainic, int nodes, Variables variables) {
    variables.emplace("LOCKSTEP_TABLE", "rccl");
    Machine machine = preset("mi355x");
    for (Nic& nic : machine.nics) nic.ainic = ainic;
    return Selection(machine, nodes, 8, Settings::from(variables))
               .select(allgather, 1_MiB)
               .algorithm == Algorithm::direct;
  };
  EXPECT_TRUE(is_direct(true, 8, {}));
  EXPECT_FALSE(is_direct(true, 9, {}));
  EXPECT_TRUE(is_direct(false, 9, {}));
  EXPECT_TRUE(is_direct(true, 9, {{"RCCL_DIRECT_ALLGATHER_DISABLE", "0"}}));
}

TEST(Thresholds, TheModelMayNotConnectMoreThan1024RanksToEachOther) {
  const Selection most("h100", 1024, 1);
  const Selection more("h100", 1025, 1);
  EXPECT_EQ(first_rule(most, most.call(allreduce, 1_KiB)), "no rule");
  EXPECT_THAT(first_rule(more, more.call(allreduce, 1_KiB)), HasSubstr("anything but direct"));
}

TEST(Thresholds, TheModelKeepsLl128OffPcie) {
  const auto picks_ll128 = [](const Selection& job) {
    for (Bytes size = 16_KiB; size <= 64_MiB; size = size * 2) {
      if (job.select(allreduce, size).protocol == Protocol::ll128) return true;
    }
    return false;
  };
  EXPECT_TRUE(picks_ll128(Selection("h100")));
  EXPECT_FALSE(picks_ll128(Selection("h100", 1, 8, {{"NCCL_P2P_DISABLE", "1"}})));
  EXPECT_FALSE(picks_ll128(Selection("mi350p", 1, 4)));
  EXPECT_TRUE(picks_ll128(Selection("mi350p", 1, 4, {{"NCCL_PROTO", "LL128"}})));
}

TEST(Thresholds, RanksThatShareAnH100ExchangeMoreByFlags) {
  const Selection job("h100", 1, 16);
  const Bytes element = 4_B * 16;
  EXPECT_EQ(job.select(alltoall, 128_KiB).protocol, Protocol::ll);
  EXPECT_EQ(job.select(alltoall, 128_KiB + element).protocol, Protocol::ll128);
  EXPECT_EQ(job.select(alltoall, 2_MiB).protocol, Protocol::ll128);
  EXPECT_EQ(job.select(alltoall, 2_MiB + element).protocol, Protocol::simple);
}

/// `protocol` carries rank 0's messages to `peer` up to `ceiling`, and Simple the larger ones.
struct TruthRow {
  const char* machine;
  int nodes;
  Variables variables;
  Protocol protocol;
  Bytes ceiling;
  int peer = 1;
  bool holds_for_alltoall = true;  ///< or else the cost model picks that call's protocol
};

std::vector<TruthRow> truth_table() {
  using enum Protocol;
  const Variables::value_type opt_in{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "1"};
  const Variables::value_type opt_out{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "0"};
  return {{"mi300x", 1, {opt_in}, ll128, 16_KiB},
          {"mi355x", 2, {opt_in, {"NCCL_P2P_LL_THRESHOLD", "100"}}, ll128, 16_KiB, 8},
          {"mi300x", 1, {opt_in, {"NCCL_P2P_LL128_THRESHOLD", "8192"}}, ll128, 8_KiB},
          {"mi300x", 1, {opt_in, {"NCCL_PROTO", "^LL128"}}, ll, 64_KiB},
          {"mi250x", 2, {opt_in}, ll, 4_KiB, 8},
          {"mi250x", 2, {opt_in, {"NCCL_P2P_LL_THRESHOLD", "8192"}}, ll, 8_KiB, 8},
          {"mi300x", 1, {opt_out}, ll, 64_KiB},
          {"mi300x", 1, {{"NCCL_P2P_LL_THRESHOLD", "8192"}}, ll, 8_KiB},
          {"mi300x", 1, {{"NCCL_P2P_LL_THRESHOLD", "4096"}}, ll, 4_KiB},
          {"mi300x",
           1,
           {{"NCCL_P2P_LL_THRESHOLD", "65536"}},
           ll,
           64_KiB * (preset("mi300x").capabilities.channels / 8)},
          {"mi250x", 1, {}, ll, 4_KiB},
          {"gfx1250", 1, {}, ll, 4_KiB},
          {"h100", 1, {}, ll, 4_KiB, 1, /*holds_for_alltoall=*/false},
          {"h100", 1, {{"NCCL_P2P_LL_THRESHOLD", "8192"}}, ll, 8_KiB},
          {"mi300x", 2, {{"NCCL_P2P_LL_THRESHOLD", "8192"}}, simple, 4_B, 8, false},
          {"mi300x", 2, {}, ll, 4_KiB},
          {"mi350p", 1, {}, ll, 4_KiB},
          {"mi300x", 1, {{"NCCL_P2P_DISABLE", "1"}}, ll, 4_KiB},
          {"mi300x", 1, {}, ll, 64_KiB},
          {"mi355x", 1, {{"NCCL_P2P_LL_THRESHOLD", ""}}, ll, 64_KiB},
          {"mi300x", 1, {{"NCCL_P2P_NVL_CHUNKSIZE", "262144"}}, ll, 32_KiB},
          {"mi300x", 1, {{"NCCL_P2P_NVL_CHUNKSIZE", "1M"}, {"NCCL_BUFFSIZE", "8M"}}, ll, 64_KiB},
          {"mi300x", 1, {{"NCCL_BUFFSIZE", "1M"}}, ll, 16_KiB},
          {"cpu", 1, {}, simple, 4_B},
          {"cpu", 1, {{"NCCL_P2P_LL_THRESHOLD", "4096"}}, ll, 4_KiB},
          {"mi300x", 1, {}, simple, 4_B, 0},
          {"mi300x", 2, {}, simple, 4_B, 8, /*holds_for_alltoall=*/false},
          {"mi300x", 2, {opt_out}, simple, 4_B, 8}};
}

/// Where the table departs from the truth table, for a send and for an all-to-all's share.
std::string departure(const Table& table) {
  for (const TruthRow& row : truth_table()) {
    const Selection job(preset(row.machine), row.nodes, 8, test::with_table(table, row.variables));
    if (!row.holds_for_alltoall && job.explain(alltoall, 1_KiB).protocol_by != Decider::model)
      return fmt::format("{} x{} has a rule for alltoall", row.machine, row.nodes);
    for (const Bytes bytes : {row.ceiling, row.ceiling + 1_B}) {
      std::vector<Call> calls{
          {.collective = sendrecv, .sends = {{.peer = Rank{row.peer}, .bytes = bytes}}}};
      if (row.holds_for_alltoall && row.peer == (row.nodes == 1 ? 1 : 8))
        calls.push_back({.collective = alltoall, .count = bytes.count, .type = DataType::int8});
      for (const Call& call : calls) {
        const Protocol wanted = bytes == row.ceiling ? row.protocol : Protocol::simple;
        if (job.select(call).protocol == wanted) continue;
        return fmt::format("{} x{} {} of {} to {} is not {}", row.machine, row.nodes,
                           call.collective, bytes, row.peer, wanted);
      }
    }
  }
  return "";
}

Table point_to_point_table() {
  Table table = *std::ranges::find(shipped_tables(), "30-point-to-point.toml", &Table::origin);
  table.replace = true;
  return table;
}

TEST(Thresholds, ThePointToPointTruthTable) {
  EXPECT_EQ(departure(point_to_point_table()), "");
  const Selection job("mi300x");
  EXPECT_EQ(job.select(sendrecv, 64_KiB).protocol, Protocol::ll);
  EXPECT_THAT(job.reasons(job.call(sendrecv, 32_KiB)), HasSubstr("gives up buffer registration"));
  EXPECT_THAT(job.reasons(job.call(sendrecv, 1_MiB)), Not(HasSubstr("registration")));
  for (const Selection& other :
       {Selection("mi300x", 1, 1), Selection("mi300x", 1, 4), Selection("mi300x", 2, 4)}) {
    EXPECT_EQ(first_rule(other, other.call(broadcast, 1_KiB)), "no rule");
  }
}

TEST(Thresholds, EachConditionOfThePointToPointRulesIsTested) {
  const Table whole = point_to_point_table();
  int removals = 0;
  for (std::size_t i = 0; i < whole.rules.size(); ++i) {
    const auto remove = [&](std::string_view what, auto part_of) {
      Table table = whole;
      part_of(table.rules[i]) = {};
      if (table.rules == whole.rules) return;
      ++removals;
      EXPECT_NE(departure(table), "") << whole.rules[i].name << " passes without " << what;
    };
    for (const Fact fact : every<Fact>()) {
      if (fact != Fact::collective)
        remove(name_of(fact), [&](Rule& rule) -> auto& { return rule.conditions[fact]; });
    }
    remove("arch", [](Rule& rule) -> auto& { return rule.archs; });
    remove("per_peer", [](Rule& rule) -> auto& { return rule.per_peer; });
    remove("max_bytes", [](Rule& rule) -> auto& { return rule.bands[0].ceiling.bytes; });
    remove("max_chunk_over", [](Rule& rule) -> auto& { return rule.bands[0].ceiling.chunk_over; });
    remove("max_per_channel",
           [](Rule& rule) -> auto& { return rule.bands[0].ceiling.per_channel; });
    remove("set_by", [](Rule& rule) -> auto& { return rule.bands[0].ceiling.set_by; });
  }
  EXPECT_GE(removals, 18);
}

}  // namespace
}  // namespace lockstep::tuner
