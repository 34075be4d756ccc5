/* Control over one communicator that NCCL's interface lacks, for frameworks that keep several
 * with different devices and time-outs. See docs/api.md. */
#ifndef LOCKSTEP_CONTROL_H
#define LOCKSTEP_CONTROL_H

#include <lockstep/nccl.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* As ncclCommInitRank. `settings` is the text of a configuration file, a NAME=VALUE on each line,
 * and wins over the environment. */
ncclResult_t lockstepCommInitRank(ncclComm_t* comm, int nranks, const ncclUniqueId* commId,
                                  int rank, const char* settings);

/* How long this rank's calls may stall, those that are running included, in place of
 * LOCKSTEP_TIMEOUT_MS. Any thread may call it. */
ncclResult_t lockstepCommSetTimeout(ncclComm_t comm, int milliseconds);

/* Asks another rank whether it is still there, and waits up to half a second for its answer.
 * `gone` becomes 1 if it has died or has closed the communicator, and otherwise 0. Any thread may
 * call it. */
ncclResult_t lockstepCommRankHasGone(ncclComm_t comm, int rank, int* gone);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
