// Takes each fence, wait and barrier out of the kernels in turn, and expects something to go wrong.
// The waits that the compiler adds are not among them: the emulator checks those at every register.
#include <gmock/gmock.h>

#include <map>

#include "base/files.hpp"
#include "base/tokens.hpp"
#include "kernels/host_access.hpp"
#include "tests/emulated/emulated_job.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Ne;
using testing::Not;

/// Returns what went wrong; empty if nothing did.
using Scenario = std::function<std::string(emulator::CodeObject&, std::uint64_t seed)>;

Scenario calls(check::Case one, Choice choice, bool lowers) {
  return [=](emulator::CodeObject& code, std::uint64_t seed) {
    EmulatedRig rig(emulated_job(code, {3}, 192, 4), code, seed);
    rig.lowers = [&](Rank) { return lowers; };
    std::vector<Rig::Staged> staged;
    for (int call = 0; call < 5; ++call)
      rig.launch(staged.emplace_back(rig.stage({one}, choice, call)));
    rig.synchronize();
    std::string faults;
    for (const Rig::Staged& call : staged) faults += rig.check(call);
    return faults;
  };
}

/// A peer leaves as soon as its kernel ends, so nothing may be on its way to that peer's output.
Scenario windows(bool lowers) {
  return [=](emulator::CodeObject& code, std::uint64_t seed) {
    EmulatedRig rig(emulated_job(code, {3}, 192, 4), code, seed);
    rig.lowers = [&](Rank) { return lowers; };
    const Rig::Staged staged =
        rig.stage({{.count = 3000, .registered = true}},
                  {Algorithm::direct, Protocol::simple, 1, Variant::twoshot}, 1);
    rig.launch(staged);
    std::string faults;
    rig.observe = [&] {
      for (int rank = 0; rank < 3 && faults.empty(); ++rank) {
        const check::Trial& trial = staged.trials[rank];
        const bool has_met_twice = std::ranges::all_of(rig.fifos(), [&](const auto& fifo) {
          return fifo.first.receiver != Rank{rank} || *fifo.second.sender->head == 2;
        });
        if (has_met_twice)
          faults = trial.check({staged.images[rank], trial.image_bytes().count}).first;
      }
    };
    rig.synchronize();
    return faults + rig.check(staged);
  };
}

/// What a proxy relies on: a post is whole, and all headers are out before the launch has finished.
std::string watched_by_a_proxy(emulator::CodeObject& code, std::uint64_t seed) {
  EmulatedRig rig(emulated_job(code, {1, 1}), code, seed);
  Rig::Staged staged = rig.stage({{.collective = Collective::broadcast, .count = 8}},
                                 {Algorithm::ring, Protocol::ll, 2}, 1);
  staged.launches[0].context.has_proxy = true;
  rig.launch(0, staged.launches[0]);
  std::string fault;
  rig.observe = [&] {
    const auto post = kernels::read_post(rig.status(0), 1);
    if (post && (post->calls != 1 || post->buffers[0].input == 0)) fault = "a post came in parts";
    for (const auto& [id, fifo] : rig.fifos()) {
      if (rig.status(0).finished == 1 && !kernels::read_header(fifo.sender->headers, 0))
        fault = "a header came late";
    }
  };
  rig.synchronize();
  return fault;
}

/// What the watchdog relies on: a mismatch is whole when it is marked, and marked before its abort.
std::string watched_by_a_watchdog(emulator::CodeObject& code, std::uint64_t seed) {
  EmulatedRig rig(emulated_job(code, {2}), code, seed);
  rig.launch(rig.stage({{.count = 8}, {.count = 4}},
                       {Algorithm::direct, Protocol::simple, 1, Variant::oneshot}, 1));
  std::string fault;
  rig.observe = [&] {
    const auto mismatch = kernels::read_mismatch(rig.thread_block_status(0)[0]);
    if (mismatch ? mismatch->theirs.signature.count != 4 || mismatch->peer != Rank{1}
                 : rig.status(0).abort != 0)
      fault = "a mismatch came in parts";
  };
  rig.synchronize();
  return fault;
}

class Fences : public OnKernels, public testing::Test {
 protected:
  void SetUp() override { load("gfx950"); }

  /// The first thing that goes wrong in any scenario, within that many seeds.
  std::string first_fault(int seeds) {
    const Choice two_shot{Algorithm::direct, Protocol::simple, 1, Variant::twoshot};
    const std::array<Scenario, 7> scenarios{
        calls({.count = 4800}, two_shot, true),
        calls({.count = 9000}, {Algorithm::ring, Protocol::simple, 1}, false),
        calls({.count = 120}, {Algorithm::direct, Protocol::ll, 1, Variant::oneshot}, true),
        windows(true),
        windows(false),
        watched_by_a_proxy,
        watched_by_a_watchdog};
    for (int seed = 0; seed < seeds; ++seed) {
      for (const Scenario& scenario : scenarios) {
        try {
          if (std::string fault = scenario(*code, hash_of(test_seed(), seed)); !fault.empty())
            return fault;
        } catch (const Failure& failure) {
          return failure.what();
        }
      }
    }
    return {};
  }

  /// The text of "kernels/x.hpp:12".
  static std::string source_of(const std::string& place) {
    const std::string text = read_file(SOURCE_FOLDER "/" + place.substr(0, place.find(':')), 1_MiB);
    Lines lines(text);
    std::optional<std::string_view> line;
    while ((line = lines.next()) && lines.number() < std::stoi(place.substr(place.find(':') + 1))) {
    }
    return std::string(without_blanks(line.value_or("")));
  }

  /// The instructions that order memory, by the line of the kernel that asks for them.
  std::map<std::string, std::vector<emulator::Instruction*>> ordering_instructions() {
    std::vector<emulator::Instruction*> candidates;
    std::vector<std::uint64_t> addresses;
    for (emulator::Instruction& each : code->instructions()) {
      if (each.text != "s_waitcnt vmcnt(0)" && each.text != "s_barrier" &&
          !each.text.starts_with("buffer_wbl2") && !each.text.starts_with("buffer_inv"))
        continue;
      candidates.push_back(&each);
      addresses.push_back(each.address);
    }
    std::map<std::string, std::vector<emulator::Instruction*>> by_place;
    std::vector<emulator::Instruction*> before_the_drain;
    for (std::size_t i = 0; const std::vector<std::string>& stack : code->source_lines(addresses)) {
      emulator::Instruction* each = candidates[i++];
      // clang 22 happens to wait here for a register's sake, which would hide the drain after it.
      if (mentions(stack.front(), "interpreter.hpp") &&
          mentions(source_of(stack.front()), "is_publisher(block_) && loop.protocol"))
        before_the_drain.push_back(each);
      if (each->text.starts_with("s_waitcnt") &&
          (!mentions(stack.front(), "amd_block") ||
           !mentions(source_of(stack.front()), "asm volatile(\"s_wait")))
        continue;
      by_place[*std::ranges::find_if(stack, [](const std::string& place) {
        return !mentions(place, "amd_block");
      })].push_back(each);
    }
    for (auto& [place, instructions] : by_place) {
      if (mentions(source_of(place), "if (orders_data) block_.drain()"))
        instructions.insert(instructions.end(), before_the_drain.begin(), before_the_drain.end());
    }
    return by_place;
  }
};

TEST_F(Fences, WithAllOfThemNothingGoesWrong) { EXPECT_EQ(first_fault(40), ""); }

TEST_F(Fences, EachIsNeeded) {
  const auto by_place = ordering_instructions();
  ASSERT_GE(by_place.size(), 12U);
  for (const auto& [place, instructions] : by_place) {
    // The signals' kernel is one wave on a GPU, so its barriers are for the CPU. Its fences order
    // the copies before it and the kernels after it, and the emulator orders those by itself.
    if (mentions(place, "signals.hpp")) continue;
    // On AMD a wave that ends counts as having come to the barrier, and `leave` ends it.
    if (source_of(place).starts_with("static_cast<void>(block.barrier(")) continue;
    // On gfx9 the wait for the load just before covers stores too. gfx1250 counts them apart.
    if (mentions(source_of(place), "block.drain();  // the headers")) continue;
    std::vector<emulator::Instruction> kept;
    for (emulator::Instruction* each : instructions) {
      kept.push_back(std::exchange(*each, {"s_nop 0", each->address, each->bytes}));
    }
    EXPECT_THAT(first_fault(100), AllOf(Ne(""), Not(HasSubstr("s_waitcnt"))))
        << place << ": " << source_of(place);
    for (std::size_t i = 0; i < kept.size(); ++i) *instructions[i] = kept[i];
  }
}

// It takes the place of a write-back and an invalidation in each step.
TEST_F(Fences, PayloadNeedsItsSystemScope) {
  for (const char* access : {"buffer_load", "buffer_store"}) {
    load("gfx950");
    for (emulator::Instruction& each : code->instructions()) {
      if (each.text.starts_with(access)) each.text.erase(each.text.find(" sc0 sc1"));
    }
    EXPECT_NE(first_fault(20), "") << access;
  }
}

}  // namespace
}  // namespace lockstep::test
