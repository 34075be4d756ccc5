// Loads, stores, atomics and fences. They work out each lane's address; access.cpp does the rest.
#include "base/error.hpp"
#include "tests/emulator/access.hpp"

namespace lockstep::emulator {
namespace {

enum class Space : std::uint8_t { lds, flat, global, buffer };

/// An LDS address has 32 bits, in which its offset wraps around.
void address_lds(Access& access, const Wave& wave, const Operand& base, u32 offset) {
  const Lanes<u32> bases = read_lanes<u32>(wave, base);
  for (int i = 0; i < kLanes; ++i) access.addresses[i] = kSharedBase + u32{bases[i] + offset};
}

/// A buffer's descriptor has its base in 48 bits and its size in the third word. Each 4 bytes past
/// that size read as zero and are not written. The scalar offset does not count towards it.
void address_buffer(Access& access, const Wave& wave, const Instruction& in) {
  const u64 first_words = wave.pair(in.operands[2].first);
  if (first_words >> 48U != 0) throw Failure("a buffer with a stride");
  const u64 size = wave.scalars[in.operands[2].first + 2];
  const u64 base = first_words + wave.scalar<u32>(in.operands[3]);
  const Lanes<u32> offsets = in.offen ? read_lanes<u32>(wave, in.operands[1]) : Lanes<u32>{};
  for (int i = 0; i < kLanes; ++i) {
    const u64 offset = u64{offsets[i]} + in.offset;
    access.addresses[i] = base + offset;
    if (offset + access.width <= size) continue;
    // Hardware generations differ on an access that straddles the end, so no kernel may make one.
    if (offset < size && (access.lanes >> i & 1U) != 0)
      throw Failure("an access across a buffer's end");
    access.out_of_range |= u64{1} << i;
  }
  access.out_of_range &= access.lanes;
  access.lanes &= ~access.out_of_range;
}

/// `address` is the number of the operand that has it. A global one's scalar base comes last.
Access access_of(const Wave& wave, const Instruction& in, Space space, u32 width, int address,
                 int data) {
  Access access{
      .by = &in, .lanes = wave.exec(), .width = width, .first_register = in.operands[data].first};
  const Operand& base = in.operands.back();
  if (space == Space::lds) {
    address_lds(access, wave, in.operands[address], in.offset);
  } else if (space == Space::buffer) {
    address_buffer(access, wave, in);
  } else if (space == Space::global && base.kind == Operand::Kind::scalar) {
    const Lanes<u32> offsets = read_lanes<u32>(wave, in.operands[address]);
    for (int i = 0; i < kLanes; ++i)
      access.addresses[i] = wave.scalar<u64>(base) + offsets[i] + in.offset;
  } else {
    access.addresses = read_lanes<u64>(wave, in.operands[address]);
    for (u64& each : access.addresses) each += in.offset;
  }
  access.may_reach_lds = space == Space::lds || space == Space::flat;
  access.may_reach_memory = space != Space::lds;
  return access;
}

template <Space kSpace, u32 kWidth, bool kSigned = false>
void load_lanes(Wave& wave, const Instruction& in) {
  Access access = access_of(wave, in, kSpace, kWidth, 1, 0);
  access.is_signed = kSigned;
  load(wave, access);
}

/// With kSkipped, the bytes come from that far into the register.
template <Space kSpace, u32 kWidth, u32 kSkipped = 0>
void store_lanes(Wave& wave, const Instruction& in) {
  const int data = kSpace == Space::buffer ? 0 : 1;
  Access access = access_of(wave, in, kSpace, kWidth, 1 - data, data);
  access.skipped = kSkipped;
  store(wave, access);
}

/// Two LDS accesses in one instruction. Their offsets count in kStride elements.
template <u32 kWidth, u32 kStride, bool kStores>
void access_two(Wave& wave, const Instruction& in) {
  const Operand& base = in.operands[kStores ? 0 : 1];
  std::array<Access, 2> both;
  for (int i = 0; i < 2; ++i) {
    const int data =
        kStores ? in.operands[1 + i].first : in.operands[0].first + i * int{kWidth / 4};
    both[i] = {.by = &in, .lanes = wave.exec(), .width = kWidth, .first_register = data};
    address_lds(both[i], wave, base, in.offsets[i] * kWidth * kStride);
  }
  for (Access& access : both) kStores ? write_lds(wave, access) : read_lds(wave, access);
  count_lds_request(wave, in, kStores ? RegisterSet{} : in.first_operand);
}

template <u32 kWords>
void load_scalars(Wave& wave, const Instruction& in) {
  const u64 address =
      wave.scalar<u64>(in.operands[1]) + in.offset +
      (in.operands[2].count > 0 ? wave.scalar<u32>(in.operands[2]) : in.operands[2].value);
  load_scalar_words(wave, in, address & ~u64{3}, kWords);
}

/// With sc0, the first operand gets the value from before.
void add_atomically(Wave& wave, const Instruction& in) {
  const int address = in.sc0 ? 1 : 0;
  atomic_add(wave, access_of(wave, in, Space::global, 4, address, address + 1));
}

template <Space kSpace>
void add_vector_memory(Opcodes& table, const std::string& prefix) {
  table.insert({
      {prefix + "_load_ubyte", load_lanes<kSpace, 1>},
      {prefix + "_load_sbyte", load_lanes<kSpace, 1, true>},
      {prefix + "_load_ushort", load_lanes<kSpace, 2>},
      {prefix + "_load_dword", load_lanes<kSpace, 4>},
      {prefix + "_load_dwordx2", load_lanes<kSpace, 8>},
      {prefix + "_load_dwordx3", load_lanes<kSpace, 12>},
      {prefix + "_load_dwordx4", load_lanes<kSpace, 16>},
      {prefix + "_store_byte", store_lanes<kSpace, 1>},
      {prefix + "_store_byte_d16_hi", store_lanes<kSpace, 1, 2>},
      {prefix + "_store_short", store_lanes<kSpace, 2>},
      {prefix + "_store_short_d16_hi", store_lanes<kSpace, 2, 2>},
      {prefix + "_store_dword", store_lanes<kSpace, 4>},
      {prefix + "_store_dwordx2", store_lanes<kSpace, 8>},
      {prefix + "_store_dwordx3", store_lanes<kSpace, 12>},
      {prefix + "_store_dwordx4", store_lanes<kSpace, 16>},
  });
}

}  // namespace

void add_memory_opcodes(Opcodes& table) {
  add_vector_memory<Space::flat>(table, "flat");
  add_vector_memory<Space::global>(table, "global");
  add_vector_memory<Space::buffer>(table, "buffer");
  table.insert({
      {"ds_read_u8", load_lanes<Space::lds, 1>},
      {"ds_read_u16", load_lanes<Space::lds, 2>},
      {"ds_read_b32", load_lanes<Space::lds, 4>},
      {"ds_read_b64", load_lanes<Space::lds, 8>},
      {"ds_read_b96", load_lanes<Space::lds, 12>},
      {"ds_read_b128", load_lanes<Space::lds, 16>},
      {"ds_write_b8", store_lanes<Space::lds, 1>},
      {"ds_write_b8_d16_hi", store_lanes<Space::lds, 1, 2>},
      {"ds_write_b16", store_lanes<Space::lds, 2>},
      {"ds_write_b32", store_lanes<Space::lds, 4>},
      {"ds_write_b64", store_lanes<Space::lds, 8>},
      {"ds_write_b96", store_lanes<Space::lds, 12>},
      {"ds_write_b128", store_lanes<Space::lds, 16>},
      {"ds_read2_b32", access_two<4, 1, false>},
      {"ds_read2_b64", access_two<8, 1, false>},
      {"ds_write2_b32", access_two<4, 1, true>},
      {"ds_write2_b64", access_two<8, 1, true>},
      {"s_load_dword", load_scalars<1>},
      {"s_load_dwordx2", load_scalars<2>},
      {"s_load_dwordx4", load_scalars<4>},
      {"s_load_dwordx8", load_scalars<8>},
      {"s_load_dwordx16", load_scalars<16>},
      {"global_atomic_add", add_atomically},
      {"buffer_wbl2", write_back},
      {"buffer_inv", invalidate},
  });
}

}  // namespace lockstep::emulator
