// Functions of NCCL and RCCL that Lockstep lacks. Programs import them, and one that was left out
// would resolve to the vendor's library and be given our communicator.
#include "runtime/abi/boundary.hpp"

#define LOCKSTEP_LACKS(function, feature)                                        \
  [[gnu::visibility("default")]] ncclResult_t function() {                       \
    return guarded(#function, [] { throw Misuse("Lockstep has no " feature); }); \
  }

namespace lockstep::runtime {
extern "C" {

LOCKSTEP_LACKS(ncclCommGetUniqueId, "way to grow a communicator")
LOCKSTEP_LACKS(ncclCommGrow, "way to grow a communicator")
LOCKSTEP_LACKS(ncclCommQueryProperties, "device-side API")
LOCKSTEP_LACKS(ncclDevCommCreate, "device-side API")
LOCKSTEP_LACKS(ncclDevCommDestroy, "device-side API")
LOCKSTEP_LACKS(ncclGetLsaDevicePointer, "device-side API")
LOCKSTEP_LACKS(ncclGetLsaMultimemDevicePointer, "device-side API")
LOCKSTEP_LACKS(ncclGetMultimemDevicePointer, "device-side API")
LOCKSTEP_LACKS(ncclGetPeerDevicePointer, "device-side API")
LOCKSTEP_LACKS(ncclLsaBarrierCreateRequirement, "device-side API")
LOCKSTEP_LACKS(ncclGinBarrierCreateRequirement, "device-side API")
LOCKSTEP_LACKS(ncclLLA2ACreateRequirement, "device-side API")
LOCKSTEP_LACKS(ncclGinInboxA2ACreateRequirement, "device-side API")
LOCKSTEP_LACKS(ncclGinOutboxCreateRequirement, "device-side API")
LOCKSTEP_LACKS(ncclGetCftDeviceLeInfo, "device-side API")
LOCKSTEP_LACKS(ncclGetMultimemDeviceLeInfo, "device-side API")
LOCKSTEP_LACKS(ncclGetPeerDeviceLeInfo, "device-side API")
LOCKSTEP_LACKS(ncclParamBind, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGet, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetAllParameterKeys, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetParameter, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetStr, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetI8, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetI16, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetI32, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetI64, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetU8, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetU16, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetU32, "registry of parameters")
LOCKSTEP_LACKS(ncclParamGetU64, "registry of parameters")

struct ncclTeam {
  int ranks, rank, stride;
};

struct ncclEncryptionConfig {
  std::size_t size;
  unsigned magic, version;
  int mode;  ///< 0 for none
};

#pragma GCC visibility push(default)

// These cannot return a code, so the teams that the device-side API reaches are empty.
ncclTeam ncclTeamLsa() { return {}; }
ncclTeam ncclTeamWorld() { return {}; }
ncclTeam ncclTeamRail() { return {}; }
ncclTeam ncclTeamCft() { return {}; }
ncclTeam ncclTeamCftMultimem() { return {}; }
int ncclTeamRankToLsa() { return -1; }
int ncclTeamRankToWorld() { return -1; }
int ncclLLA2ACalcSlots() { return 0; }

void ncclParamDumpAll() {
  guarded(__func__, [] { throw Misuse("Lockstep has no registry of parameters"); });
}

/// A program that asks for encryption must not run without it.
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig* config) {
  return guarded(__func__, [&] {
    if (config != nullptr && config->mode != 0) throw Misuse("Lockstep has no encryption");
  });
}

#pragma GCC visibility pop

}  // extern "C"
}  // namespace lockstep::runtime
