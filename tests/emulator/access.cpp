#include "tests/emulator/access.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace lockstep::emulator {
namespace {

/// One lane's bytes.
using LaneData = std::array<u32, 4>;

std::byte* bytes_of(LaneData& data) { return reinterpret_cast<std::byte*>(data.data()); }

LaneData take_from_registers(const Wave& wave, const Access& access, int lane) {
  LaneData data{};
  for (u32 i = 0; 4 * i < access.width; ++i)
    data[i] = wave.vectors[access.first_register + i][lane];
  data[0] >>= 8 * access.skipped;
  return data;
}

void put_in_registers(Wave& wave, const Access& access, int lane, LaneData data) {
  if (access.is_signed) data[0] = static_cast<i32>(data[0] << 24U) >> 24U;
  for (u32 i = 0; 4 * i < access.width; ++i)
    wave.vectors[access.first_register + i][lane] = data[i];
}

void for_each_lds_lane(Wave& wave, Access& access, auto visit) {
  for_each_lane(access.lanes, [&](int lane) {
    if (access.addresses[lane] >> 32U != kSharedBase >> 32U) return;
    const u64 offset = access.addresses[lane] - kSharedBase;
    if (offset + access.width > wave.block.lds.size()) {
      throw Failure("{} bytes at {:#x} are outside the LDS", access.width, offset);
    }
    visit(lane, &wave.block.lds[offset]);
    access.lanes &= ~(u64{1} << lane);
  });
}

/// The bytes of one lane that lie in one line.
struct LinePart {
  u64 line;
  u32 in_line;
  u32 in_lane;
  u32 bytes;
  const Allocation& allocation;

  u64 mask() const { return ((u64{1} << bytes) - 1) << in_line; }
};

/// Calls visit(lane, part) for each part, and then done(lane).
void for_each_part(Wave& wave, const Access& access, auto visit, auto done) {
  const Allocation* allocation = nullptr;
  for_each_lane(access.lanes, [&](int lane) {
    const u64 address = access.addresses[lane];
    if (allocation == nullptr || address < allocation->begin ||
        address > allocation->end - access.width) {
      allocation = &wave.block.dispatch.allocation_of(address, access.width);
    }
    for (u32 at = 0; at < access.width;) {
      const auto in_line = static_cast<u32>((address + at) % kLineBytes);
      const u32 bytes = std::min(access.width - at, u32{kLineBytes} - in_line);
      visit(lane, LinePart{address + at - in_line, in_line, at, bytes, *allocation});
      at += bytes;
    }
    done(lane);
  });
}

void read_memory(Wave& wave, const Access& access) {
  u64 address = 0;
  Line line;
  LaneData data{};
  const auto read_part = [&](int /*lane*/, const LinePart& part) {
    if (part.line != address) {
      address = part.line;
      line = wave.block.unit.load(address, access.by->sc1, part.allocation.cached);
      if (access.by->sc1) wave.polled.emplace_back(address, line);
    }
    std::memcpy(bytes_of(data) + part.in_lane, &line.bytes[part.in_line], part.bytes);
  };
  for_each_part(wave, access, read_part,
                [&](int lane) { put_in_registers(wave, access, lane, data); });
  for_each_lane(access.out_of_range, [&](int lane) { put_in_registers(wave, access, lane, {}); });
}

/// When the meter has the access answered.
Moment time_access(Wave& wave, const Access& access, bool stores) {
  Meter* meter = wave.block.dispatch.meter;
  if (meter == nullptr || access.lanes == 0) return {};
  bool any_remote = false;
  Moment visible;
  const auto time_part = [&](int /*lane*/, const LinePart& part) {
    const bool remote = part.allocation.gpu != wave.block.dispatch.launch.gpu;
    any_remote |= remote;
    if (stores) {
      meter->note_store(part.line, part.mask(), wave.clock.now(), &wave.block, remote);
    } else {
      visible = meter->visible(visible, part.line, part.mask(), &wave.block, *access.by);
    }
  };
  for_each_part(wave, access, time_part, [](int) {});
  const Spent far = stores ? Spent::ack : Spent::remote_load;
  return wave.clock.answer_in_order(any_remote ? far : Spent::local, *access.by, visible);
}

void set_range(Request& request, const Access& access) {
  request.begin = ~u64{0};
  for_each_lane(access.lanes, [&](int lane) {
    request.begin = std::min(request.begin, access.addresses[lane]);
    request.end = std::max(request.end, access.addresses[lane] + access.width);
  });
}

/// A compute unit keeps its accesses to one address in order, so late loads go before a store.
void read_before_overwriting(ThreadBlock& block, const Request& store) {
  for (Wave& wave : block.waves) {
    wave.requests.hurry([&](const Request& other) {
      return other.kind == Request::Kind::load && other.late && other.begin < store.end &&
             store.begin < other.end;
    });
  }
}

/// The counter has six bits, so the wave stalls rather than go past them.
void add_vector_request(Wave& wave, Request request) {
  wave.requests.add(std::move(request));
  if (wave.requests.vector_count() > 63) wave.clock.wait(wave.requests.wait(63, 15).memory, {}, {});
}

/// A flat instruction counts among the LDS's too, wherever it goes.
void count_lds_side(Wave& wave, const Access& access, bool reached_lds, const RegisterSet& writes) {
  if (reached_lds) return count_lds_request(wave, *access.by, writes);
  if (access.may_reach_lds) wave.requests.add({Request::Kind::lds, writes});
}

}  // namespace

void read_lds(Wave& wave, Access& access) {
  for_each_lds_lane(wave, access, [&](int lane, const std::byte* from) {
    LaneData data{};
    std::memcpy(data.data(), from, access.width);
    put_in_registers(wave, access, lane, data);
  });
}

void write_lds(Wave& wave, Access& access) {
  for_each_lds_lane(wave, access, [&](int lane, std::byte* to) {
    std::memcpy(to, take_from_registers(wave, access, lane).data(), access.width);
  });
}

void count_lds_request(Wave& wave, const Instruction& in, const RegisterSet& writes) {
  wave.requests.add({Request::Kind::lds, writes, wave.clock.answer(Spent::lds, in)});
}

void load(Wave& wave, Access access) {
  const Instruction& in = *access.by;
  const u64 lanes = access.lanes;
  if (access.may_reach_lds) read_lds(wave, access);
  count_lds_side(wave, access, access.lanes != lanes, in.first_operand);
  if (!access.may_reach_memory) return;

  // A wave's own invalidation, and its loads into the same registers, come first.
  wave.requests.hurry([&](const Request& earlier) {
    return earlier.late &&
           (earlier.kind == Request::Kind::invalidate || (earlier.writes & in.first_operand).any());
  });
  if (in.sc1) wave.clock.poll(in);
  Request request{Request::Kind::load, in.first_operand, time_access(wave, access, false)};
  Dispatch& dispatch = wave.block.dispatch;
  if (dispatch.meter == nullptr && dispatch.chance.below(4) == 0) {
    set_range(request, access);
    request.late = [&wave, access] { read_memory(wave, access); };
  } else {
    read_memory(wave, access);
  }
  add_vector_request(wave, std::move(request));
}

void store(Wave& wave, Access access) {
  const u64 lanes = access.lanes;
  if (access.may_reach_lds) write_lds(wave, access);
  count_lds_side(wave, access, access.lanes != lanes, {});
  if (!access.may_reach_memory) return;

  ThreadBlock& block = wave.block;
  Request request{Request::Kind::store, {}, time_access(wave, access, true), ++block.stores};
  set_range(request, access);
  read_before_overwriting(block, request);
  wave.polled.clear();
  LineWrite write;
  const auto send = [&] {
    if (write.mask == 0) return;
    block.unit.store(request.id, write);
    request.lines.push_back(write.address);
    write.mask = 0;
  };
  const auto write_part = [&](int lane, const LinePart& part) {
    if (part.line != write.address) send();
    write.address = part.line;
    write.mask |= part.mask();
    write.stops_in_l2 = part.allocation.cached && !access.by->sc1;
    LaneData data = take_from_registers(wave, access, lane);
    std::memcpy(&write.line.bytes[part.in_line], bytes_of(data) + part.in_lane, part.bytes);
  };
  for_each_part(wave, access, write_part, [](int) {});
  send();
  request.slowness = std::array{1U, 4U, 1024U}[block.dispatch.chance.below(3)];
  const u64 id = request.id;
  add_vector_request(wave, std::move(request));
  if (block.dispatch.meter != nullptr)
    wave.requests.hurry([&](const Request& it) { return it.id == id; });
}

void atomic_add(Wave& wave, const Access& access) {
  const Instruction& in = *access.by;
  Request request{Request::Kind::load, in.sc0 ? in.first_operand : RegisterSet{},
                  time_access(wave, access, false)};
  const auto add = [&](int lane, const LinePart& part) {
    wave.block.unit.flush(part.line);
    const u32 before =
        __atomic_fetch_add(reinterpret_cast<u32*>(access.addresses[lane]),
                           wave.vectors[access.first_register][lane], __ATOMIC_SEQ_CST);
    if (in.sc0) wave.vectors[in.operands[0].first][lane] = before;
  };
  for_each_part(wave, access, add, [](int) {});
  add_vector_request(wave, std::move(request));
}

/// The first wave of a thread block to want a line of the scalar cache pays for the miss.
void load_scalar_words(Wave& wave, const Instruction& in, u64 address, u32 words) {
  ThreadBlock& block = wave.block;
  const Allocation& allocation = block.dispatch.allocation_of(address, u64{4} * words);
  const Spent miss =
      allocation.gpu == block.dispatch.launch.gpu ? Spent::scalar_miss : Spent::remote_load;
  Moment answered = wave.clock.answer(Spent::lds, in);
  for (u32 i = 0; i < words; ++i, address += 4) {
    const u64 line = address - address % kLineBytes;
    std::memcpy(&wave.scalars[in.operands[0].first + i],
                &block.unit.load_scalar(line, allocation.cached).bytes[address - line], 4);
    if (block.dispatch.meter == nullptr) continue;
    const Moment own = wave.clock.answer(miss, in);
    Moment& filled = block.scalar_lines.try_emplace(line, own).first->second;
    filled = std::min(filled, own);
    answered = std::max(answered, filled);
  }
  wave.requests.add({Request::Kind::scalar, in.first_operand, answered});
}

/// It follows the wave's own stores into the L2, but not those of other waves that are in flight.
void write_back(Wave& wave, const Instruction& in) {
  Request request{Request::Kind::write_back};
  if (in.sc1) request.late = [&wave] { wave.block.unit.write_back_l2(); };
  add_vector_request(wave, std::move(request));
}

/// Other waves can rely on it only once this one has waited for it.
void invalidate(Wave& wave, const Instruction& in) {
  Request request{Request::Kind::invalidate};
  if (in.sc1) request.late = [&wave] { wave.block.unit.invalidate(); };
  add_vector_request(wave, std::move(request));
}

}  // namespace lockstep::emulator
