// What the compiler made of the kernel for AMD's GPUs. For NVIDIA's, ptxas itself warns of spills.
#include <gmock/gmock.h>

#include <algorithm>
#include <sstream>

#include "kernels/launch.hpp"
#include "model/names.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

/// How an architecture spells things.
struct Dialect {
  std::string arch;
  std::string system;  ///< the scope
  std::string wide;    ///< 16 bytes
  std::string flag;    ///< 8 bytes
  std::string write_back;
  std::string invalidate;
  std::string stores_done;
  std::string loads_done;

  friend void PrintTo(const Dialect& dialect, std::ostream* out) {
    *out << dialect.arch;
  }  // NOLINT
};

Dialect gfx9_dialect(const char* arch) {
  return {arch,          "sc0 sc1",    "dwordx4",  "dwordx2",
          "buffer_wbl2", "buffer_inv", "vmcnt(0)", "vmcnt(0)"};
}

bool mentions(std::string_view line, std::string_view word) {
  return line.find(word) != std::string_view::npos;
}

class CodeObject : public testing::TestWithParam<Dialect> {
 protected:
  using Lines = std::vector<std::string>;

  void SetUp() override {
    if (!std::filesystem::exists(path())) GTEST_SKIP() << "this build has no " << path();
    std::istringstream text(output_of(OBJDUMP " -d"));
    for (std::string line; std::getline(text, line);) {
      if (line.starts_with('\t')) code_.push_back(line.substr(1, line.find("//") - 1));
    }
  }

  static std::string path() { return CODE_OBJECT_FOLDER "/" + GetParam().arch + ".co"; }
  static std::string output_of(std::string_view tool) {
    const Outcome outcome = run_shell(fmt::format("{} '{}'", tool, path()));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  /// A field of the metadata, for each kernel.
  static Lines notes_on(const std::string& field) {
    std::istringstream notes(output_of(READELF " --notes"));
    Lines values;
    for (std::string word; notes >> word;) {
      if (word == "." + field + ":") notes >> values.emplace_back();
    }
    EXPECT_EQ(values.size(), std::size(kernels::kKernelSymbols));
    return values;
  }

  Lines starting_with(const std::string& prefix) const {
    Lines found = code_;
    std::erase_if(found, [&](const std::string& line) { return !line.starts_with(prefix); });
    return found;
  }

  /// For each `instruction`, the next that waits as `wait` says, accesses memory, or jumps.
  Lines after_each(const std::string& instruction, const std::string& wait) const {
    Lines found;
    for (auto at = code_.begin(); at != code_.end(); ++at) {
      if (!at->starts_with(instruction)) continue;
      found.push_back(*std::find_if(at + 1, code_.end() - 1, [&](const std::string& line) {
        return mentions(line, wait) || line.starts_with("global_") || line.starts_with("flat_") ||
               mentions(line, "branch") || mentions(line, "barrier");
      }));
    }
    return found;
  }

  /// The most such instructions that follow each other with no wait for all loads between them.
  int most_in_flight(const std::string& load) const {
    int most = 0;
    int pending = 0;
    for (const std::string& line : code_) {
      if (line.starts_with(load)) most = std::max(most, ++pending);
      if (mentions(line, GetParam().loads_done)) pending = 0;
    }
    return most;
  }

 private:
  Lines code_;
};

auto some_and_all(const std::string& word) {
  return testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each(HasSubstr(word)));
}

TEST_P(CodeObject, SpillsNothingAndNeedsNoScratchMemory) {
  for (const char* field : {"sgpr_spill_count", "vgpr_spill_count", "private_segment_fixed_size",
                            "uses_dynamic_stack"}) {
    EXPECT_THAT(notes_on(field), testing::Each(testing::AnyOf("0", "false"))) << field;
  }
  EXPECT_THAT(starting_with("scratch_"), testing::IsEmpty());
}

TEST_P(CodeObject, TakesTheHostsArgumentsAndNeedsNoLibrary) {
  Lines symbols;
  Lines sizes;
  for (const char* symbol : kernels::kKernelSymbols) {
    sizes.push_back(
        std::to_string(kernels::argument_bytes(static_cast<kernels::Kernel>(symbols.size()))));
    symbols.emplace_back(symbol);
  }
  EXPECT_EQ(notes_on("name"), symbols);
  EXPECT_EQ(notes_on("kernarg_segment_size"), sizes);
  EXPECT_LE(kernels::argument_bytes(kernels::Kernel::run), 400U);
  EXPECT_THAT(output_of(READELF " --dyn-symbols"), testing::Not(ContainsRegex("UND +[A-Za-z_]")));
}

TEST_P(CodeObject, FlagsAndPayloadHaveSystemScope) {
  const Dialect& say = GetParam();
  for (const std::string access : {"load_", "store_"}) {
    EXPECT_THAT(starting_with("buffer_" + access), some_and_all(say.system));
    EXPECT_THAT(starting_with("buffer_" + access), some_and_all(say.wide));
    Lines scoped = starting_with("global_" + access);
    std::erase_if(scoped, [](const std::string& line) {
      return !testing::Value(line, ContainsRegex(" sc(0|1|ope)"));
    });
    EXPECT_THAT(scoped, some_and_all(say.system));
    // Single bytes are the ragged end of a payload.
    std::erase_if(scoped, [](const std::string& line) {
      return testing::Value(line, ContainsRegex("_(u?byte|[ub]8)"));
    });
    EXPECT_THAT(scoped, some_and_all(say.flag));
  }
}

// Only the signals of one-sided calls have these. Unless they are waited for, they order nothing.
TEST_P(CodeObject, EachFenceHasSystemScopeAndIsWaitedFor) {
  const Dialect& say = GetParam();
  EXPECT_THAT(starting_with(say.write_back), some_and_all(say.system));
  EXPECT_THAT(starting_with(say.invalidate), some_and_all(say.system));
  EXPECT_THAT(after_each(say.write_back, say.stores_done), some_and_all(say.stores_done));
  EXPECT_THAT(after_each(say.invalidate, say.loads_done), some_and_all(say.loads_done));
}

TEST_P(CodeObject, WideLoadsAreInFlightTogether) {
  const Dialect& say = GetParam();
  EXPECT_GE(most_in_flight("buffer_load_" + say.wide), 16);
  EXPECT_GE(starting_with("buffer_store_" + say.wide).size(), 8U);
}

INSTANTIATE_TEST_SUITE_P(Amd, CodeObject,
                         testing::Values(gfx9_dialect("gfx942"), gfx9_dialect("gfx950"),
                                         Dialect{"gfx1250", "scope:SCOPE_SYS", "b128", "b64",
                                                 "global_wb", "global_inv", "s_wait_storecnt 0x0",
                                                 "s_wait_loadcnt 0x0"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep::test
