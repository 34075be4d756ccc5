// The emulator itself: its memory is as weak as it says, and its errors say where.
#include <gmock/gmock.h>

#include <set>

#include "tests/emulated/litmus.hpp"
#include "tests/rig/emulated_rig.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ThrowsMessage;

class Litmus : public testing::Test {
 protected:
  static constexpr int kSeeds = 200;
  using Care = LitmusArguments;

  void SetUp() override {
    if (code_ == nullptr) GTEST_SKIP() << "this build has no AMD compiler";
  }

  /// Each kernel runs on a GPU of its own. Returns what was seen.
  std::uint32_t run(const std::vector<std::string>& kernels, std::uint32_t care, bool cached = true,
                    std::uint64_t seed = 1) {
    alignas(64) std::array<std::uint32_t, 48> memory{};
    const auto begin = reinterpret_cast<std::uintptr_t>(memory.data());
    const LitmusArguments arguments{&memory[0], &memory[16], &memory[32], care};
    const std::span bytes = std::as_bytes(std::span(&arguments, 1));
    emulator::Streams streams;
    for (int gpu = 0; const std::string& name : kernels) {
      streams.push_back(
          {{code_->find(name), {bytes.begin(), bytes.end()}, 1, 1, gpu++, [&](std::uint64_t) {
              return emulator::Allocation{begin, begin + sizeof memory, 0, cached};
            }}});
    }
    emulator::Scheduler(seed).run_to_end(streams);
    return memory[32];
  }

  /// The seeds under which the receiver sees the flag and not the data.
  int stale_reads(std::uint32_t care, bool cached, const char* receiver = "receive_message",
                  int seeds = kSeeds) {
    int stale = 0;
    for (int seed = 0; seed < seeds; ++seed)
      stale += run({"send_message", receiver}, care, cached, seed) == 0 ? 1 : 0;
    return stale;
  }

 private:
  std::unique_ptr<emulator::CodeObject> code_ = load_code_object(LITMUS_FILE);
};

TEST_F(Litmus, AMessageInCachedMemoryNeedsEachPartOfBothFences) {
  constexpr std::uint32_t kAll = Care::kWritesBack | Care::kDrains | Care::kInvalidates;
  EXPECT_EQ(stale_reads(kAll, true), 0);
  for (const std::uint32_t left_out : {Care::kWritesBack, Care::kDrains, Care::kInvalidates}) {
    EXPECT_GT(stale_reads(kAll - left_out, true), 0) << left_out;
  }
}

TEST_F(Litmus, UncachedMemoryNeedsNoWriteBack) {
  EXPECT_EQ(stale_reads(Care::kDrains | Care::kInvalidates, false), 0);
  EXPECT_GT(stale_reads(Care::kInvalidates, false), 0);
  EXPECT_GT(stale_reads(Care::kDrains, false), 0);
}

TEST_F(Litmus, AccessesAtSystemScopeNeedOnlyTheWait) {
  for (const bool cached : {false, true}) {
    EXPECT_EQ(stale_reads(Care::kHasScope | Care::kDrains, cached), 0);
    EXPECT_GT(stale_reads(Care::kHasScope, cached), 0);
  }
}

TEST_F(Litmus, ALoadMayOvertakeAnEarlierOne) {
  EXPECT_GT(stale_reads(Care::kHasScope | Care::kDrains, false, "receive_too_eagerly", 50 * kSeeds),
            0);
}

TEST_F(Litmus, ASeedReplays) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    EXPECT_EQ(run({"send_message", "receive_message"}, Care::kHasScope, true, seed),
              run({"send_message", "receive_message"}, Care::kHasScope, true, seed));
  }
}

auto fails_in_litmus_with(const std::string& words) {
  return ThrowsMessage<Failure>(AllOf(ContainsRegex(words), ContainsRegex("at 0x[0-9a-f]+ `"),
                                      ContainsRegex("litmus.hip:[0-9]+")));
}

TEST_F(Litmus, FaultsGiveTheAddressAndTheSourceLine) {
  EXPECT_THAT([&] { run({"use_before_the_wait"}, 0); },
              fails_in_litmus_with("v[0-9]+ is used before the s_waitcnt"));
  EXPECT_NO_THROW(run({"write_past_the_end"}, 47));
  EXPECT_THAT([&] { run({"write_past_the_end"}, 48); },
              fails_in_litmus_with("4 bytes at 0x[0-9a-f]+ are outside"));
  EXPECT_THAT([&] { run({"use_a_rare_opcode"}, 0); },
              fails_in_litmus_with("unknown opcode v_sin_f32"));
  EXPECT_THAT([&] { run({"receive_message"}, 0); }, fails_in_litmus_with("deadlock"));
}

// A path that no test takes would otherwise hide an opcode until a user's program took it.
TEST(Emulator, KnowsEveryInstructionOfTheKernels) {
  for (const char* arch : {"gfx942", "gfx950"}) {
    const auto code = load_kernels(arch);
    if (code == nullptr) GTEST_SKIP() << "this build has no kernels for " << arch;
    std::set<std::string> unknown;
    for (emulator::Instruction& instruction : code->instructions()) {
      try {
        instruction.decode();
      } catch (const Failure& failure) {
        unknown.insert(failure.what());
      }
    }
    EXPECT_THAT(unknown, testing::IsEmpty()) << arch;
  }
}

}  // namespace
}  // namespace lockstep::test
