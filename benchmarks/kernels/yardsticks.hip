// Bare fp32 all-reduces among 8 ranks: about the least that the job can take, and what our kernels
// are held to. They check nothing, cannot be aborted, and are told the call's number by the host,
// so a graph could not replay them.
#include "benchmarks/kernels/yardsticks.hpp"

using lockstep::benchmarks::kInboxHalf;
using lockstep::benchmarks::YardstickArguments;

#define DEVICE __attribute__((device, always_inline)) inline
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 512))) void

namespace {

constexpr int kRanks = lockstep::benchmarks::kYardstickRanks;
constexpr int kSystemScope = 1 | 16;  // sc0 | sc1

using Floats = float __attribute__((ext_vector_type(4)));
using Words = unsigned __attribute__((ext_vector_type(4)));

template <typename T>
DEVICE __attribute__((address_space(1))) T* global(const void* pointer) {
  return reinterpret_cast<__attribute__((address_space(1))) T*>(
      reinterpret_cast<std::uintptr_t>(pointer));
}

DEVICE const YardstickArguments& arguments() {
  return *(const YardstickArguments*)__builtin_amdgcn_kernarg_segment_ptr();
}

DEVICE int thread_in_grid() {
  return __builtin_amdgcn_workgroup_id_x() * arguments().threads + __builtin_amdgcn_workitem_id_x();
}

DEVICE __amdgpu_buffer_rsrc_t inbox_of(int rank) {
  return __builtin_amdgcn_make_buffer_rsrc(arguments().inboxes[rank], 0, 0x7fff'ffff, 0x2'0000);
}

DEVICE void drain() { asm volatile("s_waitcnt vmcnt(0)" : : : "memory"); }

/// Joins the thread blocks of this number on all ranks. The second meeting publishes their stores.
template <int kMeeting>
DEVICE void meet() {
  const YardstickArguments& given = arguments();
  if (kMeeting > 0) {
    drain();
    __builtin_amdgcn_s_barrier();
  }
  if (const int peer = __builtin_amdgcn_workitem_id_x(); peer < kRanks) {
    if (kMeeting > 0) {
      __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
      drain();
    }
    const int row = (__builtin_amdgcn_workgroup_id_x() * 2 + kMeeting) * kRanks;
    __hip_atomic_store(global<std::uint64_t>(given.flags[peer]) + row + given.rank, given.call,
                       __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
    const auto* theirs = global<std::uint64_t>(given.flags[given.rank]) + row + peer;
    while (__hip_atomic_load(theirs, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM) < given.call) {
      __builtin_amdgcn_s_sleep(1);
    }
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
  }
  __builtin_amdgcn_s_barrier();
}

}  // namespace

/// One-shot: each thread pushes its 16 bytes, with LL's flags, to every rank.
KERNEL push_one_shot(YardstickArguments) {
  const YardstickArguments& given = arguments();
  const int pack = thread_in_grid();
  if (pack >= given.packs) return;
  const auto flag = static_cast<unsigned>(given.call);
  const auto place_of = [&](int sender) {
    return flag % 2 * kInboxHalf + (sender * given.packs + pack) * 32;
  };

  const Words own = global<Words>(given.inputs[given.rank])[pack];
#pragma unroll
  for (int peer = 0; peer < kRanks; ++peer) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      __builtin_amdgcn_raw_buffer_store_b128(Words{own[2 * half], flag, own[2 * half + 1], flag},
                                             inbox_of(peer), place_of(given.rank) + 16 * half, 0,
                                             kSystemScope);
    }
  }

  const __amdgpu_buffer_rsrc_t inbox = inbox_of(given.rank);
  Words seen[kRanks][2];
  while (true) {
    asm volatile("" : : : "memory");
    unsigned stale = 0;
#pragma unroll
    for (int i = 0; i < 2 * kRanks; ++i) {
      seen[i / 2][i % 2] = __builtin_amdgcn_raw_buffer_load_b128(
          inbox, place_of(i / 2) + i % 2 * 16, 0, kSystemScope);
    }
#pragma unroll
    for (const auto& [low, high] : seen) {
      stale |= (low[1] ^ flag) | (low[3] ^ flag);
      stale |= (high[1] ^ flag) | (high[3] ^ flag);
    }
    if (__builtin_amdgcn_ballot_w64(stale != 0) == 0) break;
    __builtin_amdgcn_s_sleep(1);
  }

  Floats sum = 0;
#pragma unroll
  for (const auto& [low, high] : seen)
    sum += __builtin_bit_cast(Floats, Words{low[0], low[2], high[0], high[2]});
  global<Floats>(given.outputs[given.rank])[pack] = sum;
}

/// Two-shot: each rank reads its eighth from every input, and writes the sum to every output.
KERNEL pull_two_shot(YardstickArguments) {
  const YardstickArguments& given = arguments();
  meet<0>();
  const int share = given.packs / kRanks;
  const int first = given.rank * share;
  for (int pack = first + thread_in_grid(); pack < first + share;
       pack += given.thread_blocks * given.threads) {
    Floats terms[kRanks];
#pragma unroll
    for (int peer = 0; peer < kRanks; ++peer) {
      terms[peer] = __builtin_nontemporal_load(global<Floats>(given.inputs[peer]) + pack);
    }
#pragma unroll
    for (int peer = 1; peer < kRanks; ++peer) terms[0] += terms[peer];
#pragma unroll
    for (int peer = 0; peer < kRanks; ++peer) global<Floats>(given.outputs[peer])[pack] = terms[0];
  }
  meet<1>();
}
