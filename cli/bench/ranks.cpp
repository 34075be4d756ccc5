#include "cli/bench/ranks.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "backend/hip/gpu_device.hpp"
#include "cli/command.hpp"
#include "runtime/discovery/job.hpp"

namespace lockstep::cli {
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
      // It closes after the error is noted, and that ends the others' waits.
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

/// The flags reach another library as its variables.
void export_choice(const ChoiceOptions& choice) {
  const auto set = [](const char* name, const std::string& value) {
    if (!value.empty()) setenv(name, value.c_str(), 1);
  };
  set("NCCL_ALGO", choice.algorithms);
  set("NCCL_PROTO", choice.protocols);
  for (const char* name : {"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"}) {
    if (choice.channels) set(name, std::to_string(*choice.channels));
  }
  if (choice.algorithms.empty()) return;
  // RCCL takes these paths whatever NCCL_ALGO says.
  for (const char* name : {"RCCL_DDA_ENABLE", "RCCL_MSCCL_ENABLE", "RCCL_MSCCLPP_ENABLE"})
    set(name, "0");
  set("RCCL_DIRECT_ALLGATHER_DISABLE", "1");
}

/// What a child process tells its parent: a row, or the error that ends it. It is small enough for
/// a pipe to carry whole.
struct ChildNews {
  Timing timing;
  Exit status = Exit::fine;
  std::array<char, 2048> error{};
};

[[noreturn]] void serve_parent(int pipe, const std::function<void(const TimingSink&)>& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto tell = [pipe](const ChildNews& news) {
    if (write(pipe, &news, sizeof news) != sizeof news) _exit(1);
  };
  try {
    work([&](const Timing& timing) { tell({timing}); });
  } catch (const std::exception& error) {
    ChildNews news{.status = dynamic_cast<const BadInput*>(&error) != nullptr ? Exit::bad_input
                                                                              : Exit::finding};
    std::string_view(error.what()).copy(news.error.data(), news.error.size() - 1);
    tell(news);
  }
  std::fflush(nullptr);
  _exit(0);
}

}  // namespace

void RankOptions::add_to(CLI::App& app) {
  app.add_option_function<std::string>(
      "--backend", [this](const std::string& name) { backend = parse<tuner::BackendKind>(name); },
      "gpu (default) or cpu");
  app.add_option_function<int>(
         "--ranks", [this](int ranks) { count = ranks; },
         "Threads of this process, which may share GPUs (default: the launcher's ranks, or one for "
         "each GPU)")
      ->check(CLI::Range(1, kMaxRanks));
}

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

void Ranks::run(const Sweep& sweep, const TimingSink& sink) {
  ++round_;
  if (sweep.library.empty()) return run_here(sweep, sink);
  run_in_child(sweep, sink);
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

void Ranks::run_here(const Sweep& sweep, const TimingSink& sink) const {
  const Library library = sweep.library.empty() ? Library::ours() : Library::load(sweep.library);
  each(sweep.settings, [&](runtime::Mesh& mesh, int local_rank) {
    const bool reports = launch_ || mesh.rank() == Rank{0};
    measure(sweep, library, mesh, local_rank, reports ? sink : [](const Timing&) {});
  });
}

/// RCCL and NCCL read most variables once in a process, so each sweep needs a new one.
void Ranks::run_in_child(const Sweep& sweep, const TimingSink& sink) const {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw Failure("cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    dup2(STDERR_FILENO, STDOUT_FILENO);  // where NCCL logs
    export_choice(sweep.choice);
    serve_parent(ends[1], [&](const TimingSink& tell) { run_here(sweep, tell); });
  }
  close(ends[1]);
  ChildNews news;
  while (read(ends[0], &news, sizeof news) == sizeof news && news.status == Exit::fine)
    sink(news.timing);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  if (news.status == Exit::bad_input) throw BadInput("{}", news.error.data());
  if (news.status == Exit::finding) throw Failure("{}", news.error.data());
  if (status != 0) throw Failure("the process that ran {} crashed", sweep.library);
}

}  // namespace lockstep::cli
