// Carries out a wave's memory instructions: through the caches, past the meter, and into its
// outstanding requests.
#pragma once

#include "tests/emulator/lanes.hpp"

namespace lockstep::emulator {

struct Access {
  const Instruction* by = nullptr;
  u64 lanes = 0;
  u32 width = 0;  ///< bytes for each lane
  int first_register = 0;
  Lanes<u64> addresses;
  u64 out_of_range = 0;  ///< the lanes of a buffer load that get zeros
  u32 skipped = 0;       ///< low bytes of the register that a store leaves out
  bool is_signed = false;
  bool may_reach_lds = false;
  bool may_reach_memory = false;
};

void load(Wave& wave, Access access);
void store(Wave& wave, Access access);
void atomic_add(Wave& wave, const Access& access);
void load_scalar_words(Wave& wave, const Instruction& in, u64 address, u32 words);

/// These do the lanes whose addresses are in the LDS, and take them out of the access.
void read_lds(Wave& wave, Access& access);
void write_lds(Wave& wave, Access& access);
void count_lds_request(Wave& wave, const Instruction& in, const RegisterSet& writes);

void write_back(Wave& wave, const Instruction& in);
void invalidate(Wave& wave, const Instruction& in);

}  // namespace lockstep::emulator
