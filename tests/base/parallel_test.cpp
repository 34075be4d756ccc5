#include "base/parallel.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"

namespace lockstep {
namespace {

TEST(InParallel, DoesEachPieceOnce) {
  std::vector<int> runs(1000);
  in_parallel(runs.size(), [&](std::size_t piece) { ++runs[piece]; }, {});
  EXPECT_THAT(runs, testing::Each(1));
}

TEST(InParallel, AnErrorEndsEndlessWork) {
  const auto fail_early = [](std::size_t piece) {
    if (piece == 3) throw BadInput("three");
  };
  EXPECT_THROW(in_parallel(std::size_t{1} << 60U, fail_early, {}), BadInput);
  EXPECT_THROW(
      in_parallel(
          std::size_t{1} << 60U, [](std::size_t) {}, [](double) { throw Failure("stop"); }),
      Failure);
}

TEST(Stopwatch, PassesAnErrorOn) {
  EXPECT_THROW(with_stopwatch("", [] { throw BadInput("no"); }), BadInput);
}

}  // namespace
}  // namespace lockstep
