// Kernels of one thread that show what the emulator's memory model allows, and what it catches.
#include "tests/emulated/litmus.hpp"

using lockstep::test::LitmusArguments;

#define DEVICE __attribute__((device, always_inline)) inline
#define KERNEL extern "C" __attribute__((global)) void

namespace {

DEVICE std::uint32_t load_at_system_scope(const std::uint32_t* word) {
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
DEVICE void store_at_system_scope(std::uint32_t* word, std::uint32_t value) {
  __hip_atomic_store(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
// As assembly, or the compiler would merge them with the accesses above in the other branch.
DEVICE std::uint32_t load_plainly(const std::uint32_t* word) {
  std::uint32_t value;
  asm volatile("global_load_dword %0, %1, off\ns_waitcnt vmcnt(0)" : "=v"(value) : "v"(word));
  return value;
}
DEVICE void store_plainly(std::uint32_t* word, std::uint32_t value) {
  asm volatile("global_store_dword %0, %1, off" : : "v"(word), "v"(value));
}

}  // namespace

KERNEL send_message(LitmusArguments given) {
  if ((given.care & given.kHasScope) != 0) {
    store_at_system_scope(given.data, 1);
  } else {
    store_plainly(given.data, 1);
  }
  if ((given.care & given.kWritesBack) != 0) asm volatile("buffer_wbl2 sc0 sc1" : : : "memory");
  if ((given.care & given.kDrains) != 0) asm volatile("s_waitcnt vmcnt(0)" : : : "memory");
  store_at_system_scope(given.flag, 1);
  // It stays, as a kernel's end would publish the data.
  while (load_at_system_scope(given.flag) != 2) __builtin_amdgcn_s_sleep(1);
}

/// It reads the data once too early, which brings it into the caches.
KERNEL receive_message(LitmusArguments given) {
  given.seen[1] = load_plainly(given.data);
  while (load_at_system_scope(given.flag) == 0) __builtin_amdgcn_s_sleep(1);
  if ((given.care & given.kInvalidates) != 0) asm volatile("buffer_inv sc0 sc1" : : : "memory");
  given.seen[0] = (given.care & given.kHasScope) != 0 ? load_at_system_scope(given.data)
                                                      : load_plainly(given.data);
  store_at_system_scope(given.flag, 2);
}

/// It asks for the flag and then the data, without waiting in between.
KERNEL receive_too_eagerly(LitmusArguments given) {
  while (true) {
    const std::uint32_t flag = load_at_system_scope(given.flag);
    asm volatile("" : : : "memory");
    const std::uint32_t data = load_at_system_scope(given.data);
    given.seen[0] = data;
    if (flag != 0) break;
  }
  store_at_system_scope(given.flag, 2);
}

KERNEL use_before_the_wait(LitmusArguments given) {
  std::uint32_t value;
  asm volatile("global_load_dword %0, %1, off" : "=v"(value) : "v"(given.data));
  *given.seen = value + 1;
}

KERNEL write_past_the_end(LitmusArguments given) { given.data[given.care] = 1; }

KERNEL use_a_rare_opcode(LitmusArguments given) {
  *given.seen =
      __builtin_bit_cast(std::uint32_t, __builtin_amdgcn_sinf(static_cast<float>(given.care)));
}
