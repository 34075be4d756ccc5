/* Lockstep's C interface, which is binary compatible with NCCL's and RCCL's. A program built with
 * either of their headers needs no change; this one needs no GPU toolkit. See docs/running.md. */
#ifndef LOCKSTEP_NCCL_H
#define LOCKSTEP_NCCL_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* CUDA programs count on this header for the narrow floating-point types. */
#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#endif

/* Programs take a header of 2.28 or later to come with NCCL's device-side library, which Lockstep
 * lacks, so the macros stop short of that. ncclGetVersion gives LOCKSTEP_NCCL_HOST_API. */
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))
#define NCCL_MAJOR 2
#define NCCL_MINOR 27
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 22707
#define LOCKSTEP_NCCL_HOST_API 22907

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Types ---- */

typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
/* A hipStream_t or a cudaStream_t. On the CPU backend, a stream from lockstep/streams.h, or NULL:
 * the call is then complete when it, or its group, returns. */
typedef void* ncclStream_t;
#define NCCL_COMM_NULL NULL

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2, /* the device, the network or the operating system refused */
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5, /* calls that do not match, or a feature that Lockstep lacks */
  ncclRemoteError = 6,  /* another rank has stalled, failed or gone */
  ncclInProgress = 7,
  ncclNumResults = 8
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclFloat32 = 7,
  ncclFloat64 = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12,
  ncclChar = ncclInt8,
  ncclInt = ncclInt32,
  ncclHalf = ncclFloat16,
  ncclFloat = ncclFloat32,
  ncclDouble = ncclFloat64
} ncclDataType_t;

/* Values from ncclNumOps up are made by ncclRedOpCreatePreMulSum. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = INT_MAX
} ncclRedOp_t;

typedef enum {
  ncclScalarDevice = 0,       /* read each time a call runs */
  ncclScalarHostImmediate = 1 /* read when the operator is made */
} ncclScalarResidence_t;

/* Start from NCCL_CONFIG_INITIALIZER. Fields with no comment are accepted and have no effect. */
typedef struct ncclConfig_v22700 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int blocking; /* 0: no call waits for other ranks, and ncclCommGetAsyncError tells the rest */
  int cgaClusterSize;
  int minCTAs; /* bounds on the channels, unless NCCL_MIN_CTAS and NCCL_MAX_CTAS are set */
  int maxCTAs;
  const char* netName; /* "IB" or "Socket" */
  int splitShare;
  int trafficClass; /* of RDMA traffic */
  const char* commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
} ncclConfig_t;

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CONFIG_INITIALIZER \
  {sizeof(ncclConfig_t),        \
   NCCL_API_MAGIC,              \
   NCCL_VERSION_CODE,           \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   NULL,                        \
   INT_MIN,                     \
   INT_MIN,                     \
   NULL,                        \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN,                     \
   INT_MIN}
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  float estimatedTime; /* microseconds */
} ncclSimInfo_t;

#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_SIM_INFO_INITIALIZER \
  {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

/* ---- Version and errors ---- */

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
/* Why `comm` has failed or, if it has not or is NULL, the process's last error. The text lasts
 * until this thread asks again. */
const char* ncclGetLastError(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);
/* Has no effect, since each new communicator reads NCCL_DEBUG. */
void ncclResetDebugInit(void);

/* ---- Communicators ---- */

/* The id holds the job's secret: hand it to the ranks and to nobody else. It serves once. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);
/* These wait for the other ranks, so a thread that makes several ranks does so inside a group. */
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int nranks, int rank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config);
/* All ranks in this process. A NULL `devlist` means GPUs 0 to ndev - 1. */
ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist);

#define NCCL_SPLIT_NOCOLOR (-1)
/* Every rank calls it. Those of one colour form a communicator, ordered by key and then by rank. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config);

#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1 /* ends the parent's running calls instead of waiting for them */
/* Only the ranks that stay call it. The parent may have failed. */
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags);

/* Waits for this rank's calls. No more may follow. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
/* Ends this rank's calls and destroys the communicator. Any thread may call it, at any time. */
ncclResult_t ncclCommAbort(ncclComm_t comm);
#define NCCL_REVOKE_DEFAULT 0
/* Ends this rank's calls, and keeps the communicator for a split or a shrink. Its asynchronous
 * error is then ncclSuccess. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);

#define NCCL_SUSPEND_MEM 1
/* Waits for this rank's calls, and refuses more until ncclCommResume. It frees no memory. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* the bytes that suspending frees */
  ncclStatGpuMemSuspended = 1, /* 1 while it is suspended */
  ncclStatGpuMemPersist = 2,   /* the bytes that it does not */
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value);

ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);

/* ---- Memory ---- */

/* Memory of the current GPU, or shareable host memory on the CPU backend. It suits a window. */
ncclResult_t ncclMemAlloc(void** ptr, size_t size);
/* Other memory goes to hipFree or cudaFree. Windows and registrations of the memory end. */
ncclResult_t ncclMemFree(void* ptr);

/* Local. Lets the network reach the buffer with no staging copy. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);

#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1 /* collectives will use the same offsets on every rank */
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
/* Every rank calls it; sizes may differ. Inside a group, `win` is set when the group ends. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** userPtr);

/* ---- One-sided calls ---- */

/* These only enqueue. sigIdx, ctx and flags must be 0. */

/* Copies from a window of this rank to a byte offset in the peer's part of `peerWin`, and then
 * signals the peer. A signal is seen only after all that this rank put to that peer before it. */
ncclResult_t ncclPutSignal(const void* localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        ncclStream_t stream);

typedef struct {
  int opCnt; /* signals from `peer`, beyond those of earlier waits */
  int peer;
  int sigIdx;
  int ctx;
} ncclWaitSignalDesc_t;

ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t* signalDescs, ncclComm_t comm,
                            ncclStream_t stream);

/* ---- Operators ---- */

/* A sum in which each rank first multiplies its input by its own scalar. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Groups ---- */

/* A thread's calls between these start together, so that none can hold up another. Groups nest. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* Ends the group without running it, and gives the cost model's time for it. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo);

/* ---- Collectives. Where each rank has a block, the count is that of one block. ---- */

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           ncclStream_t stream);
/* As in RCCL: `op` also joins each element of the result with that of this rank's own `acc`. */
ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   ncclStream_t stream, const void* acc);
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               ncclStream_t stream);
ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       ncclStream_t stream);
ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, ncclStream_t stream);

/* NCCL's spelling and RCCL's. Counts and displacements are in elements, one of each for a rank. */
ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclAllToAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream);

/* NCCL 2.32's config for one call, which may be NULL. Only the event has an effect. */
typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  void* ext;
  int minCTAs;
  int maxCTAs;
  int nvlsCTAs;
  int cgaClusterSize;
  const char* algSelection;
  int forceAlgSelection;
  int CTAPolicy;
  uint64_t userProfilerTag;
  void* launchCompletionEvent; /* a hipEvent_t or cudaEvent_t, recorded just before the launch */
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER \
  {sizeof(ncclCollConfig_t),        \
   NCCL_API_MAGIC,                  \
   NCCL_VERSION_CODE,               \
   NULL,                            \
   INT_MIN,                         \
   INT_MIN,                         \
   INT_MIN,                         \
   INT_MIN,                         \
   NULL,                            \
   1,                               \
   INT_MIN,                         \
   0,                               \
   NULL}

ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream,
                                 const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               ncclStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, ncclStream_t stream,
                                const ncclCollConfig_t* config);

/* ---- Point to point. Messages between two ranks match in order. ---- */

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, ncclStream_t stream);
ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, ncclStream_t stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
