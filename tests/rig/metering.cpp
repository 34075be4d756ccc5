#include "tests/rig/metering.hpp"

#include "model/machine/machine_file.hpp"

namespace lockstep::test {

Metered meter_call(emulator::CodeObject& code, const MeteredCall& call,
                   emulator::Latencies latencies, bool lists) {
  const tuner::Job job(job_of(preset_for_arch(code.arch()), {call.ranks}),
                       call.options.read_settings(), call.options);
  const Choice choice = job.choice(call.collective, call.bytes);
  const Call made = job.call(call.collective, call.bytes);
  const check::Case one{
      .collective = made.collective,
      .count = is_point_to_point(made.collective) ? call.bytes / size_of(made.type) : made.count,
      .type = made.type,
      .op = made.op,
      .registered = made.registered};

  EmulatedRig rig(job.topology(), code);
  rig.lowers = [&](Rank) { return !call.interpreted; };
  const Rig::Staged staged = rig.stage({one}, choice, 1);
  rig.launch(staged);
  emulator::Meter meter(latencies);
  rig.measure(meter);
  if (const std::string fault = rig.check(staged); !fault.empty()) throw Failure("{}", fault);
  return {choice, meter.reading(), lists ? meter.listing(code) : ""};
}

double steady_instructions(emulator::CodeObject& code, MeteredCall call) {
  const Metered smaller = meter_call(code, call);
  const auto packs = static_cast<double>(call.bytes / kPack);
  call.options = call.options.forcing(smaller.choice);
  call.options.channels = smaller.choice.channels;
  call.bytes += call.bytes;
  const std::uint64_t more =
      meter_call(code, call).reading.instructions - smaller.reading.instructions;
  return static_cast<double>(more) * emulator::kLanes / call.ranks / packs;
}

}  // namespace lockstep::test
