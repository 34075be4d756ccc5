#include "model/schedule/schedule.hpp"

#include <gmock/gmock.h>

#include <regex>

#include "base/gzip.hpp"
#include "model/names.hpp"
#include "model/schedule/proof.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/program.hpp"
#include "tests/support/schedules.hpp"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

/// Why the schedule may not run; empty if it may.
std::string verdict_on(const std::string& text) {
  try {
    const Schedule schedule = parse_schedule(text, "f.xml");
    prove(schedule, {test::mesh_machine(1), static_cast<int>(schedule.gpus.size()), 1});
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string with_first(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

/// The text with one match changed, for each match. Group 1 is the part to change.
std::vector<std::string> each_changed(const std::string& text, const char* pattern,
                                      const std::function<std::string(int)>& change) {
  std::vector<std::string> changed;
  const std::regex expression(pattern);
  for (std::sregex_iterator match(text.begin(), text.end(), expression), end; match != end;
       ++match) {
    changed.push_back(std::string(text).replace(match->position(1), match->length(1),
                                                change(std::stoi(match->str(1)))));
  }
  return changed;
}

// A send's dstoff and a receive's srcoff mean nothing.
constexpr const char* kOffsetsRead =
    R"re(type="(?:s|re|rrs|rrcs|cpy)" srcbuf="." srcoff="(\d+)")re";
constexpr const char* kOffsetsWritten =
    R"re(type="(?:r|re|rcs|cpy)" srcbuf="." srcoff="\d+" dstbuf="." dstoff="(\d+)")re";
constexpr const char* kNamesAStep =
    R"(f.xml(:[0-9]+:|.*gpu [0-9]+, tb [0-9]+, (step|steps [0-9]+ to) [0-9]+ \(line))";

TEST(Schedule, IsProvedInEveryProtocol) {
  for (const char* protocol : {"LL", "LL128", "Simple"})
    EXPECT_EQ(verdict_on(test::all_pairs_schedule(4, 3, protocol)), "");
}

TEST(Schedule, WithAnyOneOffsetChangedIsRefusedAtAStep) {
  const std::string text = test::all_pairs_schedule(3, 2);
  for (const char* pattern : {kOffsetsRead, kOffsetsWritten}) {
    const auto changed =
        each_changed(text, pattern, [](int was) { return std::to_string(was + 1); });
    ASSERT_EQ(changed.size(), 18);
    for (const std::string& each : changed)
      EXPECT_THAT(verdict_on(each), ContainsRegex(kNamesAStep));
  }
}

TEST(Schedule, NamesTheSendWhoseOffsetIsWrongThoughItShowsOnAnotherGpu) {
  EXPECT_THAT(
      verdict_on(with_first(test::all_pairs_schedule(2, 1), R"(srcoff="1")", R"(srcoff="0")")),
      AllOf(HasSubstr("gpu 1, tb 1, step 0"), HasSubstr("gpu 0, tb 0, step 0 (line 4)")));
}

/// An all-gather in place on two GPUs, whose thread blocks have these steps.
std::string swap_with(const std::string& first, const std::string& second) {
  const auto gpu = [](int id, const std::string& steps) {
    return fmt::format(
        "<gpu id='{0}' i_chunks='0' o_chunks='2' s_chunks='2'>\n"
        "<tb id='0' send='{1}' recv='{1}' chan='0'>\n{2}</tb></gpu>\n",
        id, 1 - id, steps);
  };
  return "<algo coll='allgather' proto='LL' ngpus='2' nchannels='1' nchunksperloop='2' "
         "inplace='1' outofplace='0' maxBytes='4096'>\n" +
         gpu(0, first) + gpu(1, second) + "</algo>";
}

TEST(Schedule, NamesASendThatNobodyReceivesAndAChunkThatNobodyWrites) {
  const auto send = [](int step, int chunk) {
    return test::msccl_step(step, "s", "o", chunk, "o", chunk, 1);
  };
  const auto receive = [](int step, int chunk) {
    return test::msccl_step(step, "r", "o", chunk, "o", chunk, 1);
  };
  EXPECT_EQ(verdict_on(swap_with(send(0, 0) + receive(1, 1), send(0, 1) + receive(1, 0))), "");
  EXPECT_THAT(verdict_on(swap_with(send(0, 0) + receive(1, 1), send(0, 1))),
              HasSubstr("never receives a step that gpu 0, tb 0, step 0 (line 4) sends"));
  EXPECT_THAT(verdict_on(swap_with(receive(0, 1), send(0, 1))),
              HasSubstr("gpu 1: output chunk 0 is never written"));
}

TEST(Schedule, WithAnyOneWaitDroppedIsRefusedAtAStep) {
  const auto changed = each_changed(test::all_pairs_schedule(3, 2), R"re(depid="(\d+)")re",
                                    [](int) { return "-1"; });
  ASSERT_EQ(changed.size(), 12);
  for (const std::string& each : changed) EXPECT_THAT(verdict_on(each), ContainsRegex(kNamesAStep));
  // With no wait between them, the two terms of the sum are one move.
  EXPECT_THAT(verdict_on(changed[3]), HasSubstr("gpu 0, tb 2, steps 0 to 1 (lines 16 to 17)"));
  // This one has the right values in the order that the verifier happens to take.
  EXPECT_THAT(
      verdict_on(changed[2]),
      HasSubstr("a race: it reads scratch chunk 0 and does not wait for gpu 0, tb 0, step 1"));
}

TEST(Schedule, ThatOverfillsAConnectionIsRefusedOnlyIfItsSizesAreSliced) {
  EXPECT_THAT(verdict_on(test::all_pairs_schedule(2, 9)),
              AllOf(HasSubstr("in place above"), HasSubstr("step 0 (line 4) waits for room"),
                    HasSubstr("maxBytes=")));
  EXPECT_EQ(verdict_on(test::all_pairs_schedule(2, 9, "LL", R"(maxBytes="4096")")), "");
}

TEST(Schedule, ThatIsRightOnlyInPlaceMayNotClaimMore) {
  EXPECT_THAT(verdict_on(with_first(test::all_pairs_schedule(2, 1), R"(outofplace="0")",
                                    R"(outofplace="1")")),
              AllOf(HasSubstr("out of place"), HasSubstr("writes input chunk")));
}

TEST(Schedule, HasSignalsThatNeverBlock) {
  // Thread block 1 takes no signal from thread block 0 until that has sent all twenty.
  std::string text =
      R"(<algo coll="alltoall" proto="Simple" ngpus="2" nchunksperloop="40" inplace="0">)";
  for (int gpu = 0; gpu < 2; ++gpu) {
    std::string copies;
    std::string sends = test::msccl_step(0, "nop", "i", -1, "o", -1, 0, 2, 0);
    std::string receives = test::msccl_step(0, "cpy", "i", 20 * gpu, "o", 20 * gpu, 20, 0, 19);
    for (int i = 0; i < 20; ++i) {
      copies += test::msccl_step(i, "cpy", "i", 20 * (1 - gpu) + i, "s", i, 1);
      sends += test::msccl_step(i + 1, "s", "s", i, "o", 0, 1, 0, i);
    }
    text +=
        fmt::format(R"(<gpu id="{0}" s_chunks="20"><tb id="0" send="-1" recv="-1" chan="0">{2}</tb>
        <tb id="1" send="{1}" recv="-1" chan="0">{3}</tb><tb id="2" send="-1" recv="-1" chan="0">{4}</tb>
        <tb id="3" send="-1" recv="{1}" chan="0">)",
                    gpu, 1 - gpu, copies, sends, receives);
    for (int i = 0; i < 20; ++i)
      text += test::msccl_step(i, "r", "i", 0, "o", 20 * (1 - gpu) + i, 1);
    text += "</tb></gpu>";
  }
  EXPECT_EQ(verdict_on(text + "</algo>"), "");
}

TEST(Schedule, OfTheWrongFormIsRefusedWithItsLine) {
  const std::string text = test::all_pairs_schedule(2, 1);
  for (const auto& [from, to, cause] : std::vector<std::array<const char*, 3>>{
           {"allreduce", "alltoallv", ":1: coll is 'alltoallv'"},
           {R"(ngpus="2")", R"(ngpus="3")", ":1: ngpus is 3, but there are 2"},
           {R"(ngpus="2")", R"(ngpus="4096")", "from 2 to 1024"},
           {R"(type="s")", R"(type="ra")", ":4: type is 'ra'"},
           {R"(s="3")", R"(s="4")", ":7: no <step> here has s 3"},
           {R"(send="1")", R"(send="-1")", ":4: the step sends or receives"},
           {R"(send="-1")", R"(send="1")", ":9: a second <tb> has send 1"},
           {R"(s_chunks="1")", R"(s_chunks="0")", ":5: the step runs past s_chunks"},
           {R"(deps="1" hasdep="1")", R"(deps="1" hasdep="0")",
            ":6: the step waits for step 0 of tb 1, whose hasdep"},
           {"</algo>", "</algo><algo/>", "a second <algo>"},
           {"</gpu>", "", "malformed XML"}}) {
    EXPECT_THAT(verdict_on(with_first(text, from, to)), HasSubstr(cause));
  }
}

TEST(ScheduleCommands, TakeItOnlyForTheCallsThatItIsFor) {
  const test::Scratch scratch;
  const std::string file = scratch.write(
      "pairs.xml", test::all_pairs_schedule(8, 2, "LL", R"(minBytes="4096" maxBytes="8192")"));
  ASSERT_EQ(test::run_shell("gzip " + file).status, 0);
  const auto run = [&](const char* command) {
    return test::run_lockstep(fmt::format("{} --machine mi300x --schedule {}.gz", command, file));
  };
  EXPECT_THAT(run("verify allreduce --bytes 4K").out, ContainsRegex("schedule.*proved"));
  EXPECT_THAT(run("plan allreduce --bytes 4K").out,
              AllOf(HasSubstr("(2 wide): fifo(1:0) -> scratch[0]"), HasSubstr("wait for fifo(0:")));
  EXPECT_THAT(run("explain allreduce --bytes 4K").out, HasSubstr("choice: schedule (forced)"));
  for (const auto& [command, cause] :
       {std::pair("explain allreduce --bytes 1M", "is for sizes up to 8 KiB"),
        {"explain allreduce --bytes 4100", "divides into 16 chunks"},
        {"explain allreduce --bytes 4K --op avg", "has no avg"},
        {"explain allreduce --bytes 4K --nodes 2", "is for 8 ranks, not 16"},
        {"explain allreduce --bytes 4K --proto simple", "pairs.xml.gz has the protocol ll"},
        {"explain allgather --bytes 4K", "pairs.xml.gz is for allreduce"},
        {"sim putsignal --bytes 4K", "putsignal has only the algorithm ce"}}) {
    EXPECT_EQ(run(command).status, 2) << command;
    EXPECT_THAT(run(command).err, HasSubstr(cause));
  }
}

TEST(ScheduleCommands, NeverRunOneThatCannotBeProved) {
  const test::Scratch scratch;
  const std::string file = scratch.write(
      "racy.xml", with_first(test::all_pairs_schedule(2, 1), R"(depid="0")", R"(depid="-1")"));
  const std::string bench = "bench allreduce --backend cpu --ranks 2 --bytes 1K --in-place";
  for (const test::Outcome& run :
       {test::run_lockstep(fmt::format("{} --schedule {}", bench, file)),
        test::run_lockstep(bench, "LOCKSTEP_SCHEDULES=" + scratch.path(""))}) {
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err,
                AllOf(HasSubstr("racy.xml: cannot be proved"), HasSubstr("gpu 0, tb 1, step 0")));
  }
}

TEST(ScheduleCommands, TheLibraryRunsAFoldersScheduleForTheCallsThatItFits) {
  const test::Scratch scratch;
  scratch.write("pairs.xml", test::all_pairs_schedule(3, 4, "Simple", R"(minBytes="1000")"));
  const auto rows = [&](const char* flags) {
    const test::Outcome run = test::run_lockstep(
        fmt::format("bench allreduce --backend cpu --ranks 3 -b 48 -e 3M -f 256 -n 2 -w 0 {}",
                    flags),
        "LOCKSTEP_SCHEDULES=" + scratch.path(""));
    EXPECT_EQ(run.status, 0) << run.err;
    return run.out;
  };
  const std::string in_place = rows("--in-place");
  EXPECT_THAT(in_place,
              AllOf(ContainsRegex("12288 [^\n]*schedule"), ContainsRegex("3145728 [^\n]*schedule"),
                    testing::Not(ContainsRegex(" 48 [^\n]*schedule"))));
  EXPECT_THAT(rows(""), testing::Not(HasSubstr("schedule")));
}

TEST(PublishedSchedules, AreProvedAndRunRightAndAreRefusedOnceChanged) {
  const auto folder = test::shared_path("schedules");
  if (!folder) GTEST_SKIP() << "no published schedules beside the checkout";
  for (const Schedule& schedule : load_schedules(*folder)) {
    SCOPED_TRACE(schedule.origin);
    const Bytes size = round_up(std::max(schedule.min_bytes, 1_B), 4_B * schedule.chunks);
    const test::Outcome run = test::run_lockstep(
        fmt::format("bench {} --backend cpu --ranks {} --bytes {} -n 1 -w 0 --schedule {}",
                    schedule.collective, schedule.gpus.size(), size, schedule.origin));
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_THAT(run.out, HasSubstr("schedule"));

    std::string text = read_decompressed(schedule.origin, kMaxScheduleBytes);
    const std::size_t offset = text.find("srcoff=\"", text.find(R"(type="s")")) + 8;
    text[offset] = text[offset] == '0' ? '1' : '0';
    EXPECT_THAT(verdict_on(text), ContainsRegex(kNamesAStep));
  }
}

}  // namespace
}  // namespace lockstep
