// The nccl functions that make communicators.
#include <lockstep/control.h>

#include "runtime/abi/boundary.hpp"
#include "runtime/abi/handle.hpp"
#include "runtime/bootstrap/comm_id.hpp"
#include "runtime/communicator/regroup.hpp"

namespace lockstep::runtime {
namespace {

static_assert(sizeof(JobId) <= sizeof(ncclUniqueId));

JobId job_of(const ncclUniqueId& id) { return unpack<JobId>({id.internal, sizeof id.internal}); }

/// Fields that the caller's version of the header lacks are left undefined.
ncclConfig_t read_config(const ncclConfig_t* given) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (given == nullptr) return config;
  if (given->magic != NCCL_API_MAGIC) {
    throw BadInput("the config was not initialised with NCCL_CONFIG_INITIALIZER");
  }
  std::memcpy(&config, given, std::min(given->size, sizeof config));
  // Up to 2.16 the struct ended here, in padding.
  if (config.version < NCCL_VERSION(2, 17, 0))
    config.minCTAs = config.maxCTAs = NCCL_CONFIG_UNDEF_INT;
  if (config.version < NCCL_VERSION(2, 26, 0)) config.trafficClass = NCCL_CONFIG_UNDEF_INT;
  return config;
}

std::optional<int> config_field(int value, const char* name, int lowest, int highest) {
  if (value == NCCL_CONFIG_UNDEF_INT) return std::nullopt;
  if (value < lowest || value > highest) {
    throw BadInput("config.{} is {}: expected {} to {}", name, value, lowest, highest);
  }
  return value;
}

/// The variables win over the config, as they do in NCCL, and the caller's `own` win over both.
tuner::Settings settings_with(const ncclConfig_t& config, std::string_view own = {}) {
  std::vector<std::string> skipped;
  tuner::Variables variables = tuner::parse_configuration(own, "settings", &skipped);
  variables.merge(tuner::environment_variables(&skipped));
  const auto fill = [&](const char* variable, std::optional<int> value) {
    std::string& text = variables[variable];
    if (value && (text.empty() || text.starts_with('-'))) text = std::to_string(*value);
  };
  fill("NCCL_COMM_BLOCKING", config_field(config.blocking, "blocking", 0, 1));
  fill("NCCL_MIN_CTAS", config_field(config.minCTAs, "minCTAs", 1, INT_MAX));
  fill("NCCL_MAX_CTAS", config_field(config.maxCTAs, "maxCTAs", 1, INT_MAX));
  fill("NCCL_IB_TC", config_field(config.trafficClass, "trafficClass", INT_MIN, INT_MAX));
  if (config.netName != nullptr && variables["NCCL_NET"].empty()) {
    variables["NCCL_NET"] = config.netName;
  }
  tuner::Settings settings = tuner::Settings::from(variables, std::move(skipped));
  // From here on, a refusal is announced as NCCL_DEBUG asks.
  std::ignore = Log(settings.log);
  return settings;
}

Admission admission_to(const JobId& job, int ranks, int rank, const tuner::Settings& settings,
                       std::optional<int> gpu = {}) {
  if (ranks < 1 || ranks > kMaxRanks) {
    throw BadInput("a job of {} ranks: the limits are 1 and {}", ranks, kMaxRanks);
  }
  return {job, rank_among(ranks, rank, "rank"), ranks, settings, open_device(settings, gpu)};
}

void open_at_group_end(Group& group, ncclComm_t& comm, Admission admission) {
  group.add_task(static_cast<void*>(&comm),
                 [&comm, given = std::move(admission)] { comm = open_handle(given); });
}

ncclResult_t init_rank(const char* function, ncclComm_t* comm, int ranks, int rank, int id_count,
                       const ncclUniqueId* ids, const ncclConfig_t* given,
                       const char* own_settings = "") {
  bool blocking = true;
  const ncclResult_t result = grouped(function, [&](Group& group) {
    required(comm, "comm") = nullptr;
    Admission admission =
        admission_to(job_of(required(ids, "commIds")), ranks, rank,
                     settings_with(read_config(given), &required(own_settings, "settings")));
    if (id_count < 1 || id_count > ranks) throw BadInput("{} ids for {} ranks", id_count, ranks);
    if (admission.job.format != JobId::kFormat && !admission.settings.comm_id.empty()) {
      admission.job = job_from_comm_id(admission.settings);
    }
    // One meeting point is enough, since it only introduces neighbours.
    if (rank > 0 && rank < id_count && !admission.job.prearranged) {
      dismiss_rendezvous(job_of(ids[rank]), mesh_options(admission.settings).local);
    }
    blocking = admission.settings.blocking;
    if (blocking) return open_at_group_end(group, *comm, std::move(admission));
    *comm = open_handle(std::move(admission), false);
  });
  return result == ncclSuccess && !blocking && given != nullptr ? ncclInProgress : result;
}

using ChildMaker =
    std::function<std::shared_ptr<Communicator>(Communicator& parent, Admission child)>;

/// `make` runs at the group's end. If the parent or the child is non-blocking it runs in the
/// background, and `*child` is set at once. It is null for a rank that gets no communicator.
void open_child(Group& group, const std::shared_ptr<Handle>& handle, ncclComm_t* child,
                const ncclConfig_t* config, Background::Queue queue, ChildMaker make) {
  const std::shared_ptr<Communicator> parent = handle->communicator.get();
  const Admission admission{.settings = config != nullptr ? settings_with(read_config(config))
                                                          : parent->settings()};
  const auto promise = std::make_shared<std::promise<std::shared_ptr<Communicator>>>();
  const auto task = [parent, admission, promise, maker = std::move(make)] {
    const std::stop_callback aborted_with_parent(
        parent->mesh().wait_limit().stop,
        [stop = admission.stop]() mutable { stop.request_stop(); });
    try {
      promise->set_value(maker(*parent, admission));
    } catch (...) {
      promise->set_exception(std::current_exception());
      throw;
    }
  };
  group.add_task(parent.get(), [=, &group] {
    const bool blocking =
        (parent->settings().blocking && admission.settings.blocking) || group.has_calls();
    handle->run(queue, task, blocking);
    if (child != nullptr) *child = open_handle(admission.stop, promise->get_future(), blocking);
  });
}

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from nccl.h into a namespace
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return guarded(__func__, [&] {
    required(uniqueId, "uniqueId") = {};
    const tuner::Settings settings = tuner::Settings::from_environment();
    const JobId job = settings.comm_id.empty() ? open_rendezvous(mesh_options(settings).local)
                                               : job_from_comm_id(settings);
    std::memcpy(uniqueId->internal, &job, sizeof job);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return init_rank(__func__, comm, nranks, rank, 1, &commId, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return init_rank(__func__, comm, nranks, rank, 1, &commId, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int nranks, int rank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config) {
  return init_rank(__func__, comm, nranks, rank, nId, commIds, config);
}

ncclResult_t lockstepCommInitRank(ncclComm_t* comm, int nranks, const ncclUniqueId* commId,
                                  int rank, const char* settings) {
  return init_rank(__func__, comm, nranks, rank, 1, commId, nullptr, settings);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  return grouped(__func__, [&](Group& group) {
    required(comms, "comms");
    const tuner::Settings settings = tuner::Settings::from_environment();
    std::vector<Admission> admissions;
    for (int rank = 0; rank < std::max(ndev, 1); ++rank) {
      const int gpu = devlist != nullptr && ndev > 0 ? devlist[rank] : rank;
      admissions.push_back(admission_to({}, ndev, rank, settings, gpu));
    }
    const JobId job = open_rendezvous(mesh_options(settings).local);
    for (Admission& admission : admissions) {
      admission.job = job;
      ncclComm_t& comm = comms[index(admission.rank)] = nullptr;
      open_at_group_end(group, comm, std::move(admission));
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Handle> handle = handle_of(comm);
    if (color < NCCL_SPLIT_NOCOLOR) throw BadInput("colour {} is negative", color);
    required(newcomm, "newcomm") = nullptr;
    open_child(group, handle, color >= 0 ? newcomm : nullptr, config, Background::Queue::all_ranks,
               [=](Communicator& parent, Admission child) {
                 return split(parent, color, key, std::move(child));
               });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Handle> handle = handle_of(comm);
    if (excludeRanksCount < 1) throw BadInput("there are no ranks to exclude");
    if ((shrinkFlags & ~NCCL_SHRINK_ABORT) != 0) throw BadInput("unknown flags {}", shrinkFlags);
    const std::span<const int> excluded(&required(excludeRanksList, "excludeRanksList"),
                                        excludeRanksCount);
    const std::vector<Rank> survivors = survivors_of(handle->communicator.get()->mesh(), excluded);
    required(newcomm, "newcomm") = nullptr;
    if (shrinkFlags == NCCL_SHRINK_ABORT) {
      group.add_task(handle->communicator.get().get(), [handle] {
        const std::shared_ptr<Communicator>& parent = handle->communicator.get();
        // Its asynchronous error tells how a non-blocking shrink goes, and no longer how it ended.
        if (!parent->settings().blocking) handle->revoked = true;
        parent->abort("the communicator was shrunk and aborted");
        parent->mesh().interrupt("the communicator was shrunk and aborted");
      });
    }
    open_child(group, handle, newcomm, config, Background::Queue::survivors,
               [=](Communicator& parent, Admission child) {
                 return shrink(parent, survivors, std::move(child));
               });
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace lockstep::runtime
