/* Streams and events for the CPU backend, which has no GPU runtime to provide them. They follow
 * HIP's rules. An nccl call that is given one of these streams only enqueues; a thread of the
 * library runs it. Never give one to a communicator on a GPU. See docs/api.md. */
#ifndef LOCKSTEP_STREAMS_H
#define LOCKSTEP_STREAMS_H

#include <lockstep/nccl.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Marks a place in a stream, and happens when the stream has run all that came before it. */
typedef struct lockstepEvent* lockstepEvent_t;

ncclResult_t lockstepStreamCreate(ncclStream_t* stream);
/* Waits for the stream's work. */
ncclResult_t lockstepStreamDestroy(ncclStream_t stream);
/* A call that fails ends all the same, so ask ncclCommGetAsyncError after any wait. */
ncclResult_t lockstepStreamSynchronize(ncclStream_t stream);
/* What is enqueued from now on waits for the event's latest recording. */
ncclResult_t lockstepStreamWaitEvent(ncclStream_t stream, lockstepEvent_t event);

/* An event that has never been recorded counts as having happened. */
ncclResult_t lockstepEventCreate(lockstepEvent_t* event);
/* Does not wait. Streams that wait for the event still do. */
ncclResult_t lockstepEventDestroy(lockstepEvent_t event);
ncclResult_t lockstepEventRecord(lockstepEvent_t event, ncclStream_t stream);

#define LOCKSTEP_NO_TIMEOUT (-1)
/* Waits for the latest recording, and returns ncclInProgress if the time runs out first. With 0
 * milliseconds it only asks. */
ncclResult_t lockstepEventSynchronize(lockstepEvent_t event, int milliseconds);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
