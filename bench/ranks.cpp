#include "bench/ranks.hpp"

#include <cstdlib>
#include <thread>

#include "backend/hip/gpu_device.hpp"
#include "runtime/discovery/job.hpp"

namespace lockstep::bench {
namespace {

/// Rethrows the error that came first, since the others follow from it.
void run_threads(int ranks, const runtime::MeshOptions& options,
                 const std::function<void(runtime::Mesh&)>& body) {
  const runtime::JobId job = runtime::open_rendezvous(options.local);
  std::mutex mutex;
  std::exception_ptr first;
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      // Closing the mesh makes the other ranks fail too. It outlives the catch, so that this error
      // is noted before theirs.
      std::optional<runtime::Mesh> mesh;
      try {
        body(mesh.emplace(job, Rank{rank}, ranks, options));
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!first) first = std::current_exception();
      }
    });
  }
  threads.clear();
  if (first) std::rethrow_exception(first);
}

}  // namespace

Ranks::Ranks(const RankOptions& options) : count_(options.count), launch_(runtime::find_launch()) {
  if (options.backend) setenv("LOCKSTEP_BACKEND", fmt::format("{}", *options.backend).c_str(), 1);
  if (count_) backend::allow_ranks_to_share_gpus();
  if (launch_ && launch_->ranks == 1) launch_.reset();
  if (launch_ && count_ && *count_ != launch_->ranks) {
    throw BadInput("--ranks is {}, but {} started {}", *count_, launch_->launcher, launch_->ranks);
  }
  if (!launch_ && count_ > kMaxThreadRanks) {
    throw BadInput("--ranks is {}: more than {} need mpirun, srun or torchrun", *count_,
                   kMaxThreadRanks);
  }
}

void Ranks::each(const tuner::Settings& settings,
                 const std::function<void(runtime::Mesh&, int)>& body) const {
  runtime::MeshOptions options = runtime::mesh_options(settings);
  if (launch_) return body(*runtime::join_launch(*launch_, options, round_), launch_->local_rank);
  const bool gpu = settings.backend == tuner::BackendKind::gpu;
  const int ranks = count_.value_or(gpu ? std::max(backend::gpu_count(), 1) : 2);
  options.local = runtime::MeshOptions().local;
  run_threads(ranks, options, [&](runtime::Mesh& mesh) { body(mesh, index(mesh.rank())); });
}

}  // namespace lockstep::bench
