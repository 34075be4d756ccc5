#include "tests/rig/rig.hpp"

#include "backend/cpu/cpu_device.hpp"
#include "base/hash.hpp"
#include "model/names.hpp"
#include "model/schedule/translation.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/schedules.hpp"

namespace lockstep::test {

using backend::MemoryKind;

Machine small_fifo_machine(int scale) {
  Machine machine = mesh_machine(8);
  Capabilities& capabilities = machine.capabilities;
  capabilities.max_thread_blocks = 12;
  capabilities.channels = 3;
  capabilities.fifo_bytes = {4_KiB * scale, 4_KiB * scale, 16_KiB * scale};
  capabilities.channel_grain = {256_B * scale, 256_B * scale, 1_KiB * scale};
  return machine;
}

Topology job_of(const Machine& machine, const std::vector<int>& ranks_per_node) {
  return {machine, place_in_order(machine, ranks_per_node)};
}

std::shared_ptr<backend::Device> open_plain_cpu(Rank /*rank*/) { return backend::open_cpu(); }

OpenDevice wide_cpu(backend::Widths widths) {
  return [=](Rank) {
    return backend::open_cpu([=](const auto& launch, auto&) { backend::run_wide(launch, widths); });
  };
}

std::byte* Rig::Slab::take(Bytes size) {
  std::byte* start = memory.device + used.count;
  used += round_up(size, 256_B) + 256_B;
  if (used > memory.size) throw Failure("the rig is out of memory");
  return start;
}

template <typename T>
T* Rig::upload(Rank rank, Slab Member::* slab, const std::vector<T>& values) {
  Member& member = ranks_[index(rank)];
  const std::span bytes = std::as_bytes(std::span(values));
  std::byte* start = (member.*slab).take({bytes.size()});
  member.device->copy_now({start, bytes.data(), {bytes.size()}});
  return reinterpret_cast<T*>(start);
}

Rig::Rig(Topology topology, const OpenDevice& open, std::uint64_t first_step)
    : topology_(std::move(topology)), first_step_(first_step), ranks_(topology_.ranks()) {
  const Capabilities& capabilities = topology_.capabilities();
  const Bytes thread_blocks{sizeof(kernels::ThreadBlockStatus) * capabilities.max_thread_blocks};
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    Member& member = ranks_[rank];
    backend::Device& device = *(member.device = open(Rank{rank}));
    member.stream = device.create_stream();
    const int fifos = std::max(256, 2 * capabilities.channels * topology_.ranks());
    member.lasting = {
        device.allocate(capabilities.fifo_bytes.simple * fifos, MemoryKind::uncached)};
    member.own = {device.allocate(4_MiB, MemoryKind::device)};
    member.staging = {device.allocate(128_MiB, MemoryKind::device)};
    member.status =
        device.allocate(Bytes{sizeof(kernels::Status)} + thread_blocks, MemoryKind::pinned);
    member.context = {
        .counters = upload(Rank{rank}, &Member::own, std::vector<kernels::Counters>(1)),
        .status = member.status.on_device<kernels::Status>(),
        .thread_block_status =
            member.status.on_device<kernels::ThreadBlockStatus>({sizeof(kernels::Status)}),
        .rank = Rank{rank},
        .ranks = topology_.ranks(),
        .ll128_line = static_cast<std::uint32_t>(capabilities.ll128_line.count),
        .fp8_fnuz = capabilities.fp8_fnuz};
    const std::span table = topology_.order_table();
    member.setting = {table,
                      upload(Rank{rank}, &Member::own, std::vector(table.begin(), table.end())),
                      topology_.ranks()};
    if (topology_.nodes() > 1 || topology_.ranks() > kShortRanks) continue;
    member.setting.endpoint_table = reinterpret_cast<kernels::Endpoint*>(
        member.own.take({kernels::kEndpointTableSize * sizeof(kernels::Endpoint)}));
  }
  // Within a process an import keeps the address, and turns peer access on.
  for (const Member& owner : ranks_) {
    const auto handle = owner.device->export_memory(owner.lasting.memory.device, 1_B);
    for (const Member& peer : ranks_) peer.device->import_memory(handle);
  }
}

kernels::Status& Rig::status(int rank) const {
  return *ranks_[rank].status.on_host<kernels::Status>();
}

std::span<const kernels::ThreadBlockStatus> Rig::thread_block_status(int rank) const {
  return {ranks_[rank].status.on_host<kernels::ThreadBlockStatus>({sizeof(kernels::Status)}),
          static_cast<std::size_t>(topology_.capabilities().max_thread_blocks)};
}

const Rig::Fifo& Rig::fifo(const FifoId& id) {
  if (const auto found = fifos_.find(id); found != fifos_.end()) return found->second;
  const Bytes slot =
      id.has_slots() ? slot_bytes(topology_.capabilities().fifo_bytes[id.protocol]) : 0_B;
  std::vector<kernels::SlotHeader> headers(kFifoSlots);
  for (std::uint64_t back = 1; back <= std::min(first_step_, kFifoSlots); ++back) {
    headers[slot_of(first_step_ - back)] = kernels::SlotHeader::of({}, first_step_ - back);
  }
  const kernels::Endpoint end{.slots = ranks_[index(id.receiver)].lasting.take(slot * kFifoSlots),
                              .headers = upload(id.receiver, &Member::lasting, headers),
                              .head = upload(id.sender, &Member::lasting, std::vector{first_step_}),
                              .slot_bytes = static_cast<std::uint32_t>(slot.count),
                              .step = first_step_,
                              .known_head = first_step_};
  if (first_step_ > 0 && id.protocol == Protocol::ll) {
    // As the last stamping of whole slots, 2^31 steps or fewer ago, would have left them.
    const std::uint64_t stamped = (first_step_ >> 31U << 31U) - 1;
    const std::vector words(slot.count, kernels::flagged(0, stamped));
    ranks_[index(id.receiver)].device->copy_now(
        {end.slots, std::as_bytes(std::span(words)).data(), slot * kFifoSlots});
  }
  return fifos_[id] = {place(id, true, end), place(id, false, end)};
}

kernels::Endpoint* Rig::place(const FifoId& id, bool sends, const kernels::Endpoint& end) {
  const Rank owner = sends ? id.sender : id.receiver;
  kernels::Endpoint* table = ranks_[index(owner)].setting.endpoint_table;
  if (table == nullptr || !id.has_slots()) return upload(owner, &Member::own, std::vector{end});
  table += kernels::place_in_table(id.protocol, id.channel, sends, sends ? id.receiver : id.sender);
  device(index(owner))
      .copy_now({reinterpret_cast<std::byte*>(table),
                 reinterpret_cast<const std::byte*>(&end),
                 {sizeof end}});
  return table;
}

kernels::Launch Rig::load(const Plan& plan, const kernels::Binding& binding) {
  std::vector<kernels::Endpoint*> endpoints(plan.ports.size());
  for (const FifoUse& use : fifo_uses(plan)) {
    endpoints[use.port] = use.sends ? fifo(use.fifo).sender : fifo(use.fifo).receiver;
  }
  Member& member = ranks_[index(plan.rank)];
  kernels::PlanSetting setting = member.setting;
  setting.scratch = member.staging.take(scratch_end(plan));
  if (!lowers(plan.rank)) setting.endpoint_table = nullptr;
  const kernels::DevicePlan loaded(plan, endpoints, setting, [&](std::span<const std::byte> bytes) {
    return upload(plan.rank, &Member::staging, std::vector(bytes.begin(), bytes.end()));
  });
  kernels::Launch launch{.context = member.context, .calls = 1, .bindings = {binding}};
  loaded.complete(launch, topology_.capabilities().threads, topology_.capabilities().wave);
  return launch;
}

void Rig::put_image(const Staged& staged, int rank) {
  const check::Trial& trial = staged.trials[rank];
  std::vector<std::byte> image(trial.image_bytes().count);
  trial.fill(image);
  device(rank).copy_now({staged.images[rank], image.data(), trial.image_bytes()});
}

Rig::Staged Rig::stage(const std::vector<check::Case>& cases, Choice choice, std::uint64_t seed) {
  const int ranks = topology_.ranks();
  Staged staged;
  for (int rank = 0; rank < ranks; ++rank) {
    const check::Trial& trial = staged.trials.emplace_back(cases[rank % cases.size()].trial(
        ranks, Rank{rank}, seed, topology_.capabilities().fp8_fnuz));
    staged.images.push_back(ranks_[rank].staging.take(trial.image_bytes()));
    put_image(staged, rank);
  }
  for (int rank = 0; rank < ranks; ++rank) {
    const check::Trial& trial = staged.trials[rank];
    const Call& call = trial.pattern().call;
    std::vector<std::int64_t> shifts;
    shifts.reserve(ranks);
    for (const std::byte* image : staged.images) shifts.push_back(image - staged.images[rank]);
    const std::int64_t* table = upload(Rank{rank}, &Member::staging, shifts);

    kernels::Binding binding{
        staged.images[rank] + trial.input_offset().count,
        staged.images[rank] + trial.output_offset().count,
        table,
        table,
        {call.count, static_cast<std::uint32_t>(call.root), call.collective, call.type, call.op},
        nullptr,
        check::scalar_of(trial.pattern())};
    if (call.op == Operator::premulsum && rank % 2 == 1) {
      binding.scalar_is_address = true;
      binding.scalar = reinterpret_cast<std::uintptr_t>(
          upload(Rank{rank}, &Member::staging, std::vector{binding.scalar}));
    }
    adjust(binding);
    Call stated = call;
    if (choice.schedule != nullptr) stated.in_place = InPlace::yes;
    staged.launches.push_back(load(plan(topology_, stated, choice, Rank{rank}), binding));
  }
  return staged;
}

void Rig::refill(Staged& staged, const check::Case& one, std::uint64_t seed) {
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    staged.trials[rank] =
        one.trial(topology_.ranks(), Rank{rank}, seed, topology_.capabilities().fp8_fnuz);
    put_image(staged, rank);
  }
}

void Rig::launch(const Staged& staged) {
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    if (staged.launches[rank].thread_blocks > 0) launch(rank, staged.launches[rank]);
  }
}

void Rig::launch(int rank, const kernels::Launch& launch) {
  device(rank).launch(launch, stream(rank));
}

std::vector<std::pair<backend::Memory, MemoryKind>> Rig::allocations(int rank) const {
  const Member& member = ranks_[rank];
  return {{member.lasting.memory, MemoryKind::uncached},
          {member.own.memory, MemoryKind::device},
          {member.staging.memory, MemoryKind::device},
          {member.status, MemoryKind::pinned}};
}

void Rig::synchronize() {
  for (int rank = 0; rank < topology_.ranks(); ++rank) device(rank).synchronize(stream(rank));
}

std::string Rig::check(const Staged& staged) {
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    if (status(rank).abort != 0) return fmt::format("rank {} was aborted", rank);
    const check::Trial& trial = staged.trials[rank];
    std::vector<std::byte> image(trial.image_bytes().count);
    device(rank).copy_now({image.data(), staged.images[rank], trial.image_bytes()});
    const check::TrialResult verdict = trial.check(image);
    if (verdict.wrong > 0) return fmt::format("{} ({} in all)", verdict.first, verdict.wrong);
  }
  return {};
}

void Rig::unstage() {
  for (Member& member : ranks_) member.staging.used = {};
}

std::string Rig::run(const check::Case& one, Choice choice, std::uint64_t seed) {
  const Staged staged = stage({one}, choice, seed);
  launch(staged);
  synchronize();
  const std::string fault = check(staged);
  unstage();
  if (fault.empty()) return {};
  return fmt::format("{} ranks, {} {} {}, {}: {}", topology_.ranks(), choice.algorithm,
                     choice.variant, choice.protocol, one.name(), fault);
}

namespace {

void run_case(Rig& rig, const check::Case& one, Choice choice, std::uint64_t seed,
              std::vector<std::string>& failures) {
  if (obstacle(rig.topology(), one.call(rig.topology().ranks(), Rank{}), choice)) return;
  if (std::string fault = rig.run(one, choice, seed); !fault.empty()) {
    failures.push_back(std::move(fault));
  }
}

}  // namespace

std::vector<std::string> conformance_failures(Rig& rig, Bytes large, int stride) {
  std::vector<std::string> failures;
  std::uint64_t salt = 0;
  for (const Collective collective : every<Collective>()) {
    for (const Choice choice : choices_for(collective)) {
      const auto cases = check::shape_cases(collective, rig.topology().ranks(), large, ++salt);
      for (std::size_t i = hash_of(salt, rig.topology().ranks()) % stride; i < cases.size();
           i += stride) {
        run_case(rig, cases[i], choice, hash_of(salt, i), failures);
      }
    }
  }
  return failures;
}

std::vector<std::string> type_failures(Rig& rig) {
  std::vector<std::string> failures;
  std::uint64_t seed = 0;
  for (const Collective collective : every<Collective>()) {
    const bool can_overlay = in_place_overlay({.collective = collective}, Rank{}).has_value();
    for (const Choice choice : choices_for(collective)) {
      for (const DataType type : every<DataType>()) {
        check::Case one{.collective = collective, .count = 77, .type = type};
        run_case(rig, one, choice, ++seed, failures);
        one.placement.in_place = true;
        if (can_overlay) run_case(rig, one, choice, ++seed, failures);
      }
    }
  }
  return failures;
}

std::vector<std::string> schedule_failures(Rig& rig) {
  std::vector<std::string> failures;
  for (const Protocol protocol : every<Protocol>()) {
    const Schedule schedule = parse_schedule(all_pairs_schedule(3, 2, name_of(protocol)), "pairs");
    const Bytes slice = largest_slice(schedule, rig.topology().capabilities());
    for (const Bytes chunk : {20_B, slice * 3 + 4_B}) {
      const check::Case one{.count = chunk / 4_B * schedule.chunks,
                            .placement = {.in_place = true}};
      std::string fault = rig.run(
          one, {.algorithm = Algorithm::schedule, .protocol = protocol, .schedule = &schedule});
      if (!fault.empty()) failures.push_back(std::move(fault));
    }
  }
  return failures;
}

std::vector<std::string> arithmetic_failures(Rig& rig, Choice choice) {
  std::vector<std::string> failures;
  std::uint64_t seed = 0;
  for (const check::Case& one : check::arithmetic_cases()) {
    run_case(rig, one, choice, ++seed, failures);
  }
  return failures;
}

}  // namespace lockstep::test
