// Times a float all-reduce on host buffers in Lockstep and in MPI, turn and turn about in the same
// processes, so that both meet the same load. `beside-open-mpi` in this folder runs it.
// For `failover-cost`, the rival is Lockstep itself with failover off.
#include <fmt/core.h>
#include <lockstep/nccl.h>
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <limits>
#include <string>
#include <vector>

namespace {

/// Rounds are short and many, and the best counts: some then escape a busy machine's other work.
constexpr std::size_t kBytesPerRound = 1U << 20U;
constexpr std::size_t kBytesPerSize = 256U << 20U;

[[noreturn]] void give_up(const char* why) {
  fmt::print(stderr, "beside_open_mpi: {}\n", why);
  MPI_Abort(MPI_COMM_WORLD, 1);
  std::abort();
}

void require(ncclResult_t result) {
  if (result != ncclSuccess) give_up(ncclGetLastError(nullptr));
}

struct Contestant {
  std::function<void(const float* input, float* output, int count)> all_reduce;
  double best_us = std::numeric_limits<double>::infinity();

  void check(const std::vector<float>& input, std::vector<float>& output,
             const std::vector<float>& expected) const {
    std::ranges::fill(output, -1.0F);
    all_reduce(input.data(), output.data(), static_cast<int>(input.size()));
    if (output != expected) give_up("wrong result");
  }

  void run_round(const std::vector<float>& input, std::vector<float>& output) {
    const auto count = static_cast<int>(input.size());
    const auto calls = std::clamp(static_cast<int>(kBytesPerRound / sizeof(float)) / count, 1, 50);
    all_reduce(input.data(), output.data(), count);
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int call = 0; call < calls; ++call) all_reduce(input.data(), output.data(), count);
    double each = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    best_us = std::min(best_us, each * 1e6);
  }
};

Contestant lockstep_on(ncclComm_t communicator) {
  return {[communicator](const float* from, float* to, int count) {
    require(ncclAllReduce(from, to, count, ncclFloat, ncclSum, communicator, nullptr));
  }};
}

Contestant open_mpi() {
  return {[](const float* from, float* to, int count) {
    MPI_Allreduce(from, to, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }};
}

ncclComm_t join(int rank, int ranks) {
  ncclUniqueId id{};
  if (rank == 0) require(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t communicator = nullptr;
  require(ncclCommInitRank(&communicator, ranks, id, rank));
  return communicator;
}

void compare(Contestant ours, Contestant theirs, int rank, int ranks, std::size_t bytes) {
  std::vector<float> input(bytes / sizeof(float));
  std::vector<float> expected(input.size());
  const int sum_of_ranks = ranks * (ranks - 1) / 2;
  for (std::size_t i = 0; i < input.size(); ++i) {
    input[i] = static_cast<float>(i % 1021 + rank);
    expected[i] = static_cast<float>(i % 1021 * ranks + sum_of_ranks);
  }
  std::vector<float> output(input.size());
  ours.check(input, output, expected);
  theirs.check(input, output, expected);
  for (auto rounds = std::clamp<std::size_t>(kBytesPerSize / bytes, 4, 60); rounds > 0; --rounds) {
    ours.run_round(input, output);
    theirs.run_round(input, output);
  }
  if (rank != 0) return;
  fmt::print("{:>12} {:>14.1f} {:>14.1f} {:>8.2f}\n", bytes, ours.best_us, theirs.best_us,
             theirs.best_us / ours.best_us);
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  setenv("LOCKSTEP_BACKEND", "cpu", 1);
  const std::string mode = argc > 1 ? argv[1] : "";
  const bool beside_itself = mode == "--beside-no-failover";
  if (beside_itself || mode == "--as-separate-hosts") {
    setenv("NCCL_HOSTID", fmt::format("host{}", rank).c_str(), 1);
  }

  ncclComm_t communicator = join(rank, ranks);
  setenv("LOCKSTEP_FAILOVER", "0", 1);
  ncclComm_t rival = beside_itself ? join(rank, ranks) : nullptr;

  if (rank == 0) {
    fmt::print("{:>12} {:>14} {:>14} {:>8}\n", "bytes", "Lockstep (us)",
               beside_itself ? "without (us)" : "MPI (us)", "speed-up");
  }
  for (std::size_t bytes = 1U << 10U; bytes <= 64U << 20U; bytes *= 4) {
    compare(lockstep_on(communicator), beside_itself ? lockstep_on(rival) : open_mpi(), rank, ranks,
            bytes);
  }
  require(ncclCommDestroy(communicator));
  require(ncclCommDestroy(rival));
  return MPI_Finalize();
} catch (const std::exception& error) {
  give_up(error.what());
}
