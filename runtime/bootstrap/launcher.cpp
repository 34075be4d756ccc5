#include "runtime/bootstrap/launcher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <thread>

#include "base/files.hpp"
#include "model/machine/topology.hpp"
#include "model/names.hpp"

namespace lockstep::runtime {
namespace {

struct LauncherVariables {
  const char* launcher;
  const char* rank;
  const char* ranks;
  const char* local_rank;
  std::vector<const char*> job;
};

/// Innermost first: srun may start mpirun, and either may start torchrun.
std::vector<LauncherVariables> known_launchers() {
  return {{"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", {"TORCHELASTIC_RUN_ID"}},
          {"mpirun",
           "OMPI_COMM_WORLD_RANK",
           "OMPI_COMM_WORLD_SIZE",
           "OMPI_COMM_WORLD_LOCAL_RANK",
           {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
          {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
          {"srun",
           "SLURM_PROCID",
           "SLURM_STEP_NUM_TASKS",
           "SLURM_LOCALID",
           {"SLURM_JOB_ID", "SLURM_STEP_ID"}}};
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int whole_variable(const char* name, int lowest, int highest) {
  const std::string text = variable(name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < lowest || value > highest) {
    throw BadInput("{} is '{}': expected a number from {} to {}", name, text, lowest, highest);
  }
  return value;
}

/// The file that rank 0 leaves the id in. Only its owner can read it.
class IdFile {
 public:
  IdFile(std::string path, const JobId& job) : path_(std::move(path)) {
    const std::string draft = path_ + ".new";
    unlink(draft.c_str());
    const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const bool written = file >= 0 && write(file, &job, sizeof job) == sizeof job;
    if (file >= 0) close(file);
    if (!written || rename(draft.c_str(), path_.c_str()) != 0) {
      throw BadInput(
          "cannot write {}: {}. Run in a folder that all ranks share, or set MASTER_ADDR", path_,
          std::strerror(errno));
    }
  }
  IdFile(const IdFile&) = delete;
  IdFile& operator=(const IdFile&) = delete;
  ~IdFile() { unlink(path_.c_str()); }

 private:
  std::string path_;
};

JobId await_id_file(const std::string& path, const WaitLimit& wait_limit) {
  const auto deadline = std::chrono::steady_clock::now() + wait_limit.limit;
  while (!std::filesystem::exists(path)) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Failure(
          "rank 0 did not write {} within {} ms. Run in a folder that all ranks share, or set "
          "MASTER_ADDR",
          path, wait_limit.limit.count());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return unpack<JobId>(read_file(path, 1_KiB));
}

}  // namespace

std::optional<LauncherInfo> find_launch() {
  for (const LauncherVariables& names : known_launchers()) {
    if (variable(names.rank).empty() || variable(names.ranks).empty()) continue;
    LauncherInfo launch{.launcher = names.launcher,
                        .ranks = whole_variable(names.ranks, 1, kMaxRanks)};
    launch.rank = Rank{whole_variable(names.rank, 0, launch.ranks - 1)};
    for (const char* name : {"SLURM_LOCALID", names.local_rank}) {
      if (!variable(name).empty()) launch.local_rank = whole_variable(name, 0, kMaxRanks);
    }
    for (const char* name : names.job) launch.job += variable(name) + '/';
    return launch;
  }
  return std::nullopt;
}

std::unique_ptr<Mesh> join_launch(const LauncherInfo& launch, const MeshOptions& options,
                                  int round) {
  const std::hash<std::string> digest;
  const std::string occasion = fmt::format("{}{}", launch.job, round);
  const bool first = index(launch.rank) == 0;
  std::optional<IdFile> file;
  JobId job;
  if (const std::string master = variable("MASTER_ADDR"); !master.empty()) {
    // torchrun's own store has MASTER_PORT.
    const int port =
        variable("MASTER_PORT").empty() ? 29500 : whole_variable("MASTER_PORT", 1, 65534);
    job = {.secret = {digest(occasion), digest(variable("LOCKSTEP_SECRET"))},
           .meeting_point = Address::resolve(master, static_cast<std::uint16_t>(port + 1)),
           .prearranged = true};
  } else {
    const std::string path = fmt::format(".lockstep-{:016x}.id", digest(occasion));
    job = first ? open_rendezvous(options.local) : await_id_file(path, options.wait_limit);
    if (first) file.emplace(path, job);
  }
  return std::make_unique<Mesh>(job, launch.rank, launch.ranks, options);
}

}  // namespace lockstep::runtime
