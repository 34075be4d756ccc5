#include "tuner/data/import.hpp"

#include <gmock/gmock.h>

#include "base/files.hpp"
#include "base/tokens.hpp"
#include "tests/support/program.hpp"

namespace lockstep::tuner {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

/// One line for each row, with everything that an importer decides.
std::vector<std::string> row_summaries(const Dataset& dataset) {
  std::vector<std::string> lines;
  lines.reserve(dataset.rows.size() + dataset.transfers.size());
  for (const Measurement& row : dataset.rows) {
    lines.push_back(fmt::format("{} {}/{} {} {:g} {}{}", row.collective, row.ranks, row.nodes,
                                row.bytes, row.time.count(), choice_name(row),
                                !row.in_place   ? ""
                                : *row.in_place ? " in"
                                                : " out"));
  }
  for (const TimedTransfer& copy : dataset.transfers) {
    lines.push_back(fmt::format("{}>{} {} {} {} {} {:.4g}", endpoint_name(copy.from),
                                endpoint_name(copy.to), copy.executor, copy.load,
                                copy.sub_executors, copy.bytes, copy.rate().gb_per_s()));
  }
  return lines;
}

std::vector<std::string> imported(std::string_view text, const Corrections& corrections = {}) {
  return row_summaries(parse_dataset(text, "f", corrections));
}

std::string import_error(std::string_view text, const Corrections& corrections = {}) {
  try {
    parse_dataset(text, "f", corrections);
  } catch (const BadInput& error) {
    return error.what();
  }
  return "no error";
}

std::string sample_path(std::string_view name) {
  return test::source_path("tests/data/samples") / name;
}
std::string sample_text(std::string_view name) { return read_file(sample_path(name), 1_MiB); }

TEST(ImportLog, ReadsSeveralRunsAndNotesTheOneThatFailed) {
  const Dataset dataset = parse_dataset(sample_text("several-runs.log"), "f");
  EXPECT_THAT(
      row_summaries(dataset),
      ElementsAre("allreduce 4/2 1024 20.5 default out", "allreduce 4/2 1024 20 default in",
                  "allreduce 4/2 1048576 100 default out", "allreduce 4/2 1048576 101 default in",
                  "alltoall 2/1 1048576 50 default out",
                  "alltoall 2/1 1048576 1.6e+07 default in"));
  EXPECT_EQ(dataset.rows[2].source.where(), "f:11");
  EXPECT_EQ(dataset.rows[2].wrong, 96);
  EXPECT_EQ(dataset.rows[3].wrong, 0);
  EXPECT_EQ(dataset.rows[5].wrong, std::nullopt);
  EXPECT_EQ(dataset.rows[0].gpu, "mi355x");
  EXPECT_THAT(dataset.notes, Contains(HasSubstr("f:18: the run failed")));
}

TEST(ImportLog, AnyPrefixAndLineEndChangesNothing) {
  for (const char* sample :
       {"several-runs.log", "debug.log", "old-layouts.log", "transferbench.txt", "nicp2p.txt"}) {
    const std::string clean = sample_text(sample);
    for (const std::string_view prefix :
         {" 0: ", "0:", "[1,0]<stdout>:", "[default0]:", "[0] ", "node7: ", "\x1b[32m", "> ",
          "{}\t", "2026-01-05T10:00:{}.123Z ", "(head, rank=0, pid=3100) ", "worker-1  | ",
          "run.log:{}:", "Jan  5 10:00:{} node7 job[12]: ", "#12 0.{} ",
          "build\tRun the tests\t10:{}Z ", "{{0}} "}) {
      std::string text;
      for (Lines lines(clean); const auto line = lines.next();) {
        text += fmt::format(fmt::runtime(prefix), lines.number()) + std::string(*line) + "\r\n";
      }
      EXPECT_EQ(imported(text), imported(clean)) << sample << " after " << prefix;
    }
  }
}

TEST(ImportLog, CommentsMayHaveLostTheirMark) {
  std::string text;
  const std::string clean = sample_text("several-runs.log");
  for (Lines lines(clean); const auto line = lines.next();) {
    text += fmt::format("{}\n", line->substr(line->starts_with('#') ? 1 : 0));
  }
  EXPECT_EQ(imported(text), imported(clean));
}

TEST(ImportLog, TheRowsOfASplitRunAreThoseOfOneCommunicator) {
  const auto run = [](int (*group)(int), std::string_view busbw) {
    std::string log = "# Collective test starting: all_reduce_perf\n";
    for (int rank = 0; rank < 8; ++rank) {
      log += fmt::format("#  Rank {} Group {} Pid 9 on host{} device 0 [0x1] H100\n", rank,
                         group(rank), rank / 4);
    }
    return parse_dataset(log + fmt::format("1000000 250000 float sum -1 100.0 10.00 {} 0\n", busbw),
                         "f");
  };
  const Dataset across = run([](int rank) { return rank % 4; }, "10.00");
  EXPECT_THAT(row_summaries(across), ElementsAre("allreduce 2/2 1000000 100 default out"));
  EXPECT_THAT(across.notes, ElementsAre(HasSubstr("4 communicators ran side by side")));
  EXPECT_THAT(row_summaries(run([](int rank) { return rank / 4; }, "15.00")),
              ElementsAre("allreduce 4/1 1000000 100 default out"));
}

TEST(ImportLog, AGarbledResultIsSkippedAndNoted) {
  const Dataset dataset =
      parse_dataset(sample_text("debug.log") +
                        "4194304 1048576 float sum -1 400.0 10.49 15.73 0 4warning: fan 2 failed\n",
                    "f");
  EXPECT_EQ(row_summaries(dataset).back(), "allreduce 4/1 4194304 400 default out");
  EXPECT_THAT(dataset.notes, Contains(HasSubstr("garbled result for 4194304 bytes")));
}

TEST(ImportLog, JoinsRowsThatDebugLinesSplitAndTakesTheirChoice) {
  const Dataset dataset = parse_dataset(sample_text("debug.log"), "f");
  EXPECT_THAT(row_summaries(dataset), ElementsAre("allreduce 4/1 1048576 100 ring/ll out",
                                                  "allreduce 4/1 1048576 101 ring/ll in",
                                                  "allreduce 4/1 2097152 200 nvls/simple out",
                                                  "allreduce 4/1 2097152 201 nvls/simple in"));
  EXPECT_EQ(dataset.rows[0].channels, 24);
  EXPECT_EQ(dataset.rows[0].wrong, 0);
  EXPECT_EQ(dataset.rows[2].wrong, std::nullopt);
}

TEST(ImportLog, ReadsTheLayoutsOf2017And2021) {
  const Dataset dataset = parse_dataset(sample_text("old-layouts.log"), "f");
  EXPECT_THAT(row_summaries(dataset), ElementsAre("broadcast 3/1 1048576 100 default",
                                                  "allreduce 3/1 1048576 100 default out",
                                                  "allreduce 3/1 1048576 101 default in"));
  EXPECT_EQ(dataset.rows[1].wrong, 0);  // an error of 2e-07 is rounding
  EXPECT_EQ(dataset.rows[2].wrong, 1);
  EXPECT_THAT(dataset.notes, Contains(HasSubstr("its columns fit only broadcast")));
}

TEST(ImportLog, AsksForWhatItCannotProve) {
  const std::string gather = "1048576 65536 float none -1 100.0 10.49 7.86 0 100.0 10.49 7.86 0\n";
  EXPECT_THAT(import_error(gather),
              AllOf(HasSubstr("f:1:"), HasSubstr("--collective"), HasSubstr("--nodes")));
  const Dataset dataset = parse_dataset("### ALGO=Ring\n" + gather, "f",
                                        {.collective = Collective::allgather, .nodes = 2});
  EXPECT_THAT(row_summaries(dataset), Contains("allgather 4/2 1048576 100 ring in"));
  EXPECT_THAT(dataset.notes, ElementsAre(HasSubstr("fits only 4")));
  EXPECT_THAT(parse_dataset(gather, "f", {Collective::allgather, 1, 8}).notes,
              ElementsAre(HasSubstr("check --collective and --ranks")));
}

TEST(ImportLog, DistrustsADeviceListThatMayHideAHost) {
  EXPECT_THAT(import_error("# Rank 0 Pid 1 on a device 0\n# Rank 3 Pid 1 on c device 0\n"
                           "1048576 262144 float sum -1 100.0 10.49 15.73 0 100.0 10.49 15.73 0\n"),
              HasSubstr("--nodes"));
}

TEST(ImportLog, KeepsOnlyTheWholeResultsOfARowThatIsCutShort) {
  const Dataset dataset = parse_dataset(
      sample_text("debug.log") + "4194304 1048576 float sum -1 400.0 10.49 15.73 0 4", "f");
  EXPECT_EQ(row_summaries(dataset).back(), "allreduce 4/1 4194304 400 default out");
  EXPECT_THAT(dataset.notes, Contains(HasSubstr("4194304 bytes is cut short")));
}

TEST(ImportCsv, RcclTestsNodeCountIsNotBelieved) {
  const std::string text = sample_text("rccl-tests.csv");
  EXPECT_THAT(import_error(text), AllOf(HasSubstr("f:2:"), HasSubstr("--nodes")));
  EXPECT_THAT(
      imported(text, {.nodes = 2, .algorithm = "Tree", .protocol = Protocol::ll}),
      ElementsAre("allreduce 16/2 4096 70.5 tree/ll out", "allreduce 16/2 4096 71.25 tree/ll in"));
}

TEST(ImportCsv, SpreadsheetsGiveTheSameRows) {
  const auto expected = ElementsAre("allreduce 8/1 1048576 1234.5 twoshot/ll in",
                                    "allgather 16/2 4096 12.125 default out");
  EXPECT_THAT(imported(sample_text("dataset.csv")), expected);
  for (const std::string_view text :
       {"\xEF\xBB\xBFsep=;\r\nMy "
        "runs;;\r\n;;;\r\nCollective;Bytes;Time_US;Ranks;Nodes;Algo;Proto;In Place;\r\n"
        "AllReduce;1.048.576;1.234,5;8;1;TwoShot;LL;TRUE;\r\n;;;\r\nall_gather_perf;4.096;12,125;"
        "16;2;;;FALSE\r\n",
        "note,nodes,ranks,time_us,time,bytes,collective,proto,algo,in_place\n"
        "\"two\nlines, "
        "\"\"quoted\"\"\",1,8.0,\"1,234.5\",noon,\"1,048,576\",allreduce,ll,twoshot,1\n"
        ", 2 , 16 ,12.125,,4K,allgather,N/A,default,0",
        "collective\tbytes\ttime (us)\tranks\tnodes\talgo\tproto\tin_place\r"
        "allreduce\t1\u00a0048\u00a0576\t1.2345E+03\t8\t1\ttwoshot\tll\t1\r"
        "collective\tbytes\ttime_us\tranks\tnodes\tin_place\rallgather\t4096\t12."
        "125\t16\t2\t0\r"}) {
    EXPECT_THAT(imported(text), expected) << text;
  }
}

TEST(ImportCsv, ErrorsNameTheLineAndTheCause) {
  const std::string header = "collective,bytes,time_us,ranks,nodes,algo\nreduce,8,1,2,1,\n";
  for (const auto& [row, cause] : std::initializer_list<std::pair<std::string, std::string>>{
           {"reduce,8,-3,2,1", "'-3' is not a time"},
           {"reduce,8,nan,2,1", "'nan' is not a time"},
           {"reduce,8,0,2,1", "the time is 0"},
           {"reduce,8,,2,1", "no time_us"},
           {"reduce,8,\"1,234\",2,1", "decimals or thousands"},
           {"reduce,1.07374E+09,1,2,1", "has lost digits"},
           {"reduce,8,1,2,3", "2 ranks cannot span 3 nodes"},
           {"reduce,8,1,0,1", "ranks is '0'"},
           {"reduce,8,1,2,1,rign", "unknown algorithm 'rign'"},
           {"reduce,8,1,2,1,ring,7", "7 fields and the header has 6"},
           {"reduce,\"8,1,2,1", "not closed"}}) {
    EXPECT_THAT(import_error(header + row), AllOf(HasSubstr("f:3: "), HasSubstr(cause)));
  }
  EXPECT_THAT(import_error("collective,bytes,time_ms,ranks,nodes\n"),
              HasSubstr("no column 'time_us'"));
  EXPECT_THAT(import_error("bytes,time_us,ranks,time_us\n"), HasSubstr("two columns"));
  EXPECT_THAT(import_error("a shopping list\n"), HasSubstr("no measurements"));
}

TEST(ImportJson, ReadsLinesArraysAndTheDocumentOfNcclTests) {
  EXPECT_THAT(
      imported(sample_text("rccl-tests.jsonl")),
      ElementsAre("alltoallv 8/1 4096 25.5 default out", "alltoallv 8/1 4096 26 default in"));
  const Dataset dataset = parse_dataset(sample_text("nccl-tests.json"), "f");
  EXPECT_THAT(row_summaries(dataset),
              ElementsAre("allgather 3/2 3072 30.5 ring out", "allgather 3/2 3072 31 ring in"));
  EXPECT_EQ(dataset.rows[1].wrong, 5);
  EXPECT_THAT(import_error("[\n{\"bytes\": 8,\n\"time_us\": }]"), HasSubstr("f:3: bad JSON"));
  EXPECT_THAT(import_error("[{\"a\":" + std::string(100000, '[')), HasSubstr("nested too deeply"));
}

TEST(ImportTransferBench, ReadsEachKindOfTable) {
  EXPECT_THAT(
      imported(sample_text("transferbench.txt")),
      ElementsAre("cpu0>cpu0 cpu alone 0 1048576 40", "cpu0>gpu0 cpu alone 0 1048576 41",
                  "gpu0>cpu0 gpu alone 0 1048576 55", "gpu0>gpu0 gpu alone 0 1048576 1600",
                  "cpu0>gpu0 cpu both_ways 0 1048576 39", "gpu0>cpu0 gpu both_ways 0 1048576 54",
                  "gpu0>gpu1 gpu all_pairs 0 4096 47", "gpu1>gpu0 gpu all_pairs 0 4096 46",
                  "gpu2>cpu0 gpu alone 1 8192 20", "gpu2>gpu1 gpu alone 1 8192 26",
                  "nic0>node1.nic0 nic rings 2 16384 31", "node1.nic0>nic0 nic rings 2 16384 32",
                  "gpu0>cpu1 dma mixed 1 65536 48"));
}

TEST(ImportTransferBench, BlanksAtTheEndsOfLinesChangeNothing) {
  std::string padded;
  for (const char c : sample_text("transferbench.txt"))
    padded += c == '\n' ? "  \n" : std::string(1, c);
  EXPECT_EQ(imported(padded), imported(sample_text("transferbench.txt")));
}

TEST(ImportTransferBench, TakesTheMeansAndNotTheIterations) {
  EXPECT_THAT(imported(R"(Bytes Per Direction 1024
Bidirectional copy peak bandwidth GB/s
 SRC\DST  GPU 00  GPU 01  GPU 02
GPU 00  ->   N/A   46.00     inf
GPU 00 min   N/A   45.00     inf
GPU 00 max   N/A   47.00     inf
GPU 00  sd   N/A    0.50    -nan
Test 1:
 Transfer 00 | 48.000 GB/s | 0.001 ms | 65536 bytes | G0 -> GPU00:004 -> G1
  Iter 002   | 49.000 GB/s | 0.001 ms | CUs: 00:01 XCCs: 00
  StandardDev | 1.000 GB/s | 0.000 ms |
)"),
              ElementsAre("gpu0>gpu1 gpu both_ways 0 1024 46", "gpu0>gpu1 gpu alone 4 65536 48"));
}

TEST(ImportTransferBench, ReadsTheMatrixOfAllNics) {
  const std::vector<std::string> rows =
      imported(sample_text("nicp2p.txt"), {.transfer_bytes = 1_KiB});
  ASSERT_EQ(rows.size(), 16);
  EXPECT_EQ(rows[6], "nic1>node1.nic0 nic alone 1 1024 23");
  EXPECT_EQ(rows[13], "node1.nic1>nic1 nic alone 1 1024 42");
}

TEST(DatasetFormat, TheKeptFileStillOpens) {
  const Dataset dataset = parse_dataset(sample_text("kept-dataset.csv"), "f");
  EXPECT_THAT(row_summaries(dataset), ElementsAre("allreduce 8/1 1048576 25.5 twoshot/ll in",
                                                  "allgather 16/2 4096 12.125 default",
                                                  "allreduce 4/1 8589934592 30000 nvls/simple out",
                                                  "gpu0>cpu1 gpu both_ways 8 1000000 50",
                                                  "nic2>node3.nic1 nic rings 0 1000000 40"));
  const Measurement& first = dataset.rows.at(0);
  EXPECT_EQ(std::tuple(first.channels, first.type, first.op, first.gpu, first.origin, first.wrong),
            std::tuple(16, DataType::bfloat16, Operator::max, "mi355x", Origin::simulated, 3U));
}

TEST(ImportCommand, ReadsBackEachOfItsOwnFormats) {
  const test::Scratch scratch;
  const std::string files =
      fmt::format("{} {} {} {}", sample_path("dataset.csv"), sample_path("debug.log"),
                  sample_path("several-runs.log"), sample_path("nccl-tests.json"));
  const test::Outcome csv = test::run_lockstep(fmt::format("import {} --format csv", files));
  ASSERT_EQ(csv.status, 0) << csv.err;
  EXPECT_THAT(csv.err, HasSubstr("several-runs.log:11: wrong values: 96 at 1 MiB"));
  EXPECT_THAT(csv.out, HasSubstr(",'=cmd|x,"));
  for (const std::string_view format : {"csv", "json", "table"}) {
    const std::string saved = scratch.write(
        format, test::run_lockstep(fmt::format("import {} {} --format {}", files,
                                               sample_path("rccl-tests.jsonl"), format))
                    .out);
    const Dataset dataset = load_dataset({&saved, 1});
    ASSERT_EQ(dataset.rows.size(), 16) << format;
    EXPECT_EQ(row_summaries(dataset)[0], "allreduce 8/1 1048576 1234.5 twoshot/ll in");
    EXPECT_EQ(row_summaries(dataset)[4], "allreduce 4/1 2097152 200 nvls/simple out");
    EXPECT_EQ(dataset.rows[0].gpu, "=cmd|x");
    EXPECT_EQ(dataset.rows[0].origin, Origin::simulated);
    EXPECT_EQ(dataset.rows[8].wrong, 96);
  }
  const std::string links = sample_path("transferbench.txt");
  EXPECT_EQ(imported(test::run_lockstep("import --format csv " + links).out),
            imported(sample_text("transferbench.txt")));
  EXPECT_EQ(test::run_lockstep("import " + sample_path("rccl-tests.csv")).status, 2);
}

TEST(ImportCommand, RefusesAFilePastTheLimitWithoutReadingIt) {
  const test::Scratch scratch;
  const std::string path = scratch.write("huge.csv", "");
  std::filesystem::resize_file(path, kMaxDataFile.count + 1);
  const test::Outcome outcome = test::run_lockstep("import " + path);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("limit of 512 MiB"));
}

}  // namespace
}  // namespace lockstep::tuner
