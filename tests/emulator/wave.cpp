#include "tests/emulator/wave.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace lockstep::emulator {
namespace {

constexpr std::size_t kDies = 8;
constexpr std::size_t kL2Lines = (std::size_t{4} << 20U) / kLineBytes;

/// What registers and the LDS hold at first. As an address it is far from any allocation.
constexpr u32 kGarbage = 0xdeadbeef;

u32 draw_slowness(Chance& chance) { return std::array{1U, 1U, 2U, 8U}[chance.below(4)]; }

/// Loads are the instructions whose first operand is written later.
std::optional<Request::Kind> kind_of_load(std::string_view text) {
  if (text.starts_with("ds_read")) return Request::Kind::lds;
  if (text.starts_with("global_load") || text.starts_with("buffer_load"))
    return Request::Kind::load;
  return std::nullopt;
}

void require_registers_ready(const Wave& wave, const Instruction& instruction) {
  const RegisterSet& awaited = wave.requests.awaited();
  if ((awaited & (instruction.first_operand | instruction.other_operands)).none()) return;
  // A load may overwrite what an earlier one of its kind is to write, since they end in order.
  const std::optional<Request::Kind> load = kind_of_load(instruction.text);
  const RegisterSet early =
      (awaited & instruction.other_operands) |
      (instruction.first_operand & (load ? wave.requests.awaited_from_others(*load) : awaited));
  for (std::size_t i = 0; i < early.size(); ++i) {
    if (!early[i]) continue;
    throw Failure("{}{} is used before the s_waitcnt for its load",
                  i < kScalarRegisters ? 's' : 'v',
                  i < kScalarRegisters ? i : i - kScalarRegisters);
  }
}

}  // namespace

Wave::Wave(ThreadBlock& in, int number_in_block)
    : block(in),
      number(number_in_block),
      pc(in.dispatch.launch.kernel->entry),
      requests(in.unit),
      clock(in.dispatch.meter) {
  const KernelLaunch& launch = block.dispatch.launch;
  scalars.fill(kGarbage);
  set_pair(launch.kernel->arguments_register,
           reinterpret_cast<std::uintptr_t>(block.dispatch.arguments.data()));
  scalars[launch.kernel->block_register] = block.number;
  set_pair(kExec, ~u64{0} >> std::max(0, (number + 1) * kLanes - launch.threads));
  Lanes<u32> garbage;
  garbage.fill(kGarbage);
  vectors.assign(launch.kernel->vector_registers, garbage);
  for (int lane = 0; lane < kLanes; ++lane) vectors[0][lane] = number * kLanes + lane;
}

void Wave::run(u32 most) {
  CodeObject& code = *block.dispatch.launch.kernel->code;
  try {
    for (; most > 0 && state == State::running; --most) {
      last_pc = pc;
      const Instruction& instruction = code.at(pc);
      require_registers_ready(*this, instruction);
      pc += instruction.bytes;
      clock.issue(instruction);
      instruction.execute(*this, instruction);
    }
  } catch (const Failure& fault) {
    throw Failure("{}: {}", describe(), fault.what());
  }
}

bool Wave::has_news() const {
  return std::ranges::any_of(polled, [](const auto& seen) {
    return std::memcmp(reinterpret_cast<const void*>(seen.first), &seen.second, kLineBytes) != 0;
  });
}

std::string Wave::describe() const {
  const KernelLaunch& launch = block.dispatch.launch;
  return fmt::format("GPU {}, thread block {}, wave {}, at {}", launch.gpu, block.number, number,
                     launch.kernel->code->describe(last_pc));
}

ThreadBlock::ThreadBlock(Dispatch& in, int number_in_grid)
    : dispatch(in),
      number(number_in_grid),
      unit(in.l2_caches[number % kDies]),
      lds(in.launch.kernel->lds_bytes, std::byte{kGarbage & 0xff}) {
  for (int wave = 0; wave * kLanes < dispatch.launch.threads; ++wave)
    waves.emplace_back(*this, wave);
}

void ThreadBlock::try_to_leave_barrier() {
  Moment last;
  for (const Wave& wave : waves) {
    if (wave.state == Wave::State::ended) continue;
    if (wave.state != Wave::State::at_barrier) return;
    last = std::max(last, wave.clock.now());
  }
  for (Wave& wave : waves) {
    if (wave.state == Wave::State::ended) continue;
    wave.state = Wave::State::running;
    wave.clock.leave_barrier(last);
  }
}

Dispatch::Dispatch(KernelLaunch launched, Chance& by_chance, Meter* metered)
    : launch(std::move(launched)),
      chance(by_chance),
      meter(metered),
      arguments(launch.arguments.size() / kLineBytes + 1),
      l2_caches(kDies, Cache(kL2Lines)) {
  std::memcpy(arguments.data(), launch.arguments.data(), launch.arguments.size());
  // The compiler may widen a load of the last arguments, as the runtime pads them.
  for (const std::span own : {std::as_bytes(std::span(arguments)), launch.kernel->code->image()}) {
    const auto begin = reinterpret_cast<std::uintptr_t>(own.data());
    allocations.push_back({begin, begin + own.size(), launch.gpu, true});
  }
  const u32 of_all = draw_slowness(chance);
  for (int number = 0; number < launch.thread_blocks; ++number) {
    for (Wave& wave : blocks.emplace_back(*this, number).waves) {
      if (meter == nullptr) wave.slowness = of_all * draw_slowness(chance);
      wave.is_patient = chance.below(2) == 0;
      ++live_waves;
    }
  }
}

const Allocation& Dispatch::allocation_of(u64 address, u64 bytes) {
  const auto holds = [&](const Allocation& it) {
    return address >= it.begin && address < it.end && bytes <= it.end - address;
  };
  if (const auto known = std::ranges::find_if(allocations, holds); known != allocations.end()) {
    return *known;
  }
  const std::optional<Allocation> found = launch.find_allocation(address);
  if (!found || !holds(*found)) {
    throw Failure("{} bytes at {:#x} are outside every allocation", bytes, address);
  }
  return allocations.emplace_back(*found);
}

}  // namespace lockstep::emulator
