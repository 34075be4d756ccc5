#include "model/names.hpp"

#include <gmock/gmock.h>

#include "base/csv.hpp"
#include "base/files.hpp"
#include "tests/support/program.hpp"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Names, IgnoreCaseSeparatorsAndPerfSuffix) {
  EXPECT_EQ(parse<Collective>("All_Reduce_perf"), Collective::allreduce);
  EXPECT_EQ(parse<Collective>("reduce-scatter"), Collective::reducescatter);
  EXPECT_EQ(parse<Protocol>("LL128"), Protocol::ll128);
  EXPECT_EQ(parse<DataType>("BF16"), DataType::bfloat16);
  EXPECT_THAT(
      [] { parse<Protocol>("fast"); },
      ThrowsMessage<BadInput>(HasSubstr("protocol 'fast': expected one of ll ll128 simple")));
}

TEST(Sizes, SuffixesAreBinary) {
  EXPECT_EQ(parse_bytes("4096"), 4_KiB);
  EXPECT_EQ(parse_bytes("64k"), 64_KiB);
  EXPECT_EQ(parse_bytes("1.5M"), 1536_KiB);
  EXPECT_EQ(parse_bytes("2 GiB"), 2_GiB);
  EXPECT_EQ(readable(64_MiB), "64 MiB");
  EXPECT_EQ(readable(65537_B), "65537 B");
}

TEST(Sizes, AnythingElseIsRefused) {
  for (const char* text : {"", "-1", "1X", "1Kx", "0.5", "nan", "inf", "K", "65T", "1e300", "1-"}) {
    EXPECT_THROW(parse_bytes(text), BadInput) << text;
  }
}

TEST(CsvField, TextStaysText) {
  EXPECT_EQ(csv_field("ring"), "ring");
  EXPECT_EQ(csv_field("a,\"b\""), "\"a,\"\"b\"\"\"");
  EXPECT_EQ(csv_field("=1+1"), "'=1+1");
}

TEST(Files, AreReplacedWholeAndReadWithinALimit) {
  const test::Scratch scratch;
  const std::string path = scratch.write("file", "the old contents");
  write_file(path, "new");
  EXPECT_EQ(read_file(path, 3_B), "new");
  EXPECT_THAT([&] { read_file(path, 2_B); }, ThrowsMessage<BadInput>(HasSubstr("limit of 2 B")));
  EXPECT_THAT([] { read_file("/dev/zero", 1_MiB); }, ThrowsMessage<BadInput>(HasSubstr("limit")));
}

TEST(Files, FailuresNameTheCauseAndLeaveNothingBehind) {
  const test::Scratch scratch;
  std::filesystem::create_directory(scratch.path("folder"));
  EXPECT_THAT([&] { read_file(scratch.path("absent"), 1_KiB); },
              ThrowsMessage<BadInput>(HasSubstr("absent: cannot read: No such file")));
  EXPECT_THAT([&] { read_file(scratch.path("folder"), 1_KiB); },
              ThrowsMessage<BadInput>(HasSubstr("Is a directory")));
  EXPECT_THAT([&] { write_file(scratch.path("folder"), "text"); },
              ThrowsMessage<BadInput>(HasSubstr("cannot write: it is a folder")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path("")), {}), 1);
}

}  // namespace
}  // namespace lockstep
