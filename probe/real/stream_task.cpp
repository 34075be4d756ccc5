// Transfers that run on a stream. CPU threads and GPUs run the collectives' own kernel, on a plan
// with one kind of move, so a probe measures the code that will carry the traffic.
#include "backend/cpu/cpu_device.hpp"
#include "kernels/device_plan.hpp"
#include "model/plan/builder.hpp"
#include "probe/real/task.hpp"
#include "runtime/common/arena.hpp"

namespace lockstep::probe {
namespace {

/// Location i of each side is the buffer of "rank" i + 1.
Plan plan_of(const Payload& payload) {
  const auto ports = [](std::size_t count, PortKind kind) {
    Ports all;
    all.reserve(count);
    for (std::size_t i = 1; i <= count; ++i) all.push_back({Rank{static_cast<int>(i)}, 0, kind});
    return all;
  };
  const Move move{ports(payload.sources.size(), PortKind::input),
                  ports(payload.sinks.size(), PortKind::output)};
  PlanBuilder builder(Rank{0});
  for (const std::vector<CopyRange>& sub_executor : payload.sub_executors) {
    builder.begin_thread_block();
    for (const auto [from, to, bytes] : sub_executor) {
      builder.begin_loop({.input = {from},
                          .output = {to},
                          .extent = kNoExtent,
                          .end = bytes,
                          .slice = least(bytes, 1_GiB),
                          .slices = 1,
                          .protocol = Protocol::simple});
      builder.add(move);
    }
  }
  return std::move(builder).finish({0});
}

class StreamTask final : public TransferTask {
 public:
  StreamTask(const Host& host, const Transfer& transfer, const Payload& payload)
      : transfer_(transfer),
        cpu_(transfer.engine == Engine::cpu ? backend::open_cpu() : nullptr),
        device_(cpu_ ? *cpu_ : host.gpu(transfer.device)) {
    for (const Buffer& buffer : payload.sources) sources_.push_back(reach(buffer));
    for (const Buffer& buffer : payload.sinks) sinks_.push_back(reach(buffer));
    if (transfer.engine == Engine::cpu || transfer.engine == Engine::kernel) {
      load(plan_of(payload),
           transfer.threads > 0 ? transfer.threads : host.site().machine.capabilities.threads);
      return;
    }
    if (transfer.engine == Engine::batched_dma && !device_.info().batched_copies) {
      throw Failure("the driver of GPU {} has no batched copies", transfer.device);
    }
    for (const backend::Memory& sink : sinks_) {
      for (const std::vector<CopyRange>& sub_executor : payload.sub_executors) {
        const auto [from, to, bytes] = sub_executor.front();
        copies_.push_back({sink.device + to.count, sources_[0].device + from.count, bytes});
      }
    }
  }

  ~StreamTask() override {
    try {
      device_.synchronize(stream_.get());
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): `poll` has reported it
    }
  }

  void start() override {
    std::optional<OnNumaNode> near;
    if (cpu_) near.emplace(transfer_.device);
    device_.record(began_, stream_.get());
    if (transfer_.engine == Engine::dma) {
      device_.copy({sinks_[0].device, sources_[0].device, transfer_.bytes}, stream_.get());
    } else if (transfer_.engine == Engine::batched_dma) {
      device_.copy_batch(copies_, stream_.get());
    } else {
      device_.launch(launch_, stream_.get());
    }
    device_.record(ended_, stream_.get());
  }

  std::optional<Time> poll() override {
    if (!device_.has_happened(ended_)) return std::nullopt;
    return device_.elapsed(began_, ended_);
  }

 private:
  backend::Memory reach(const Buffer& buffer) const {
    const backend::Memory& memory = buffer.memory;
    const bool as_it_is = !device_.info().is_gpu() || buffer.device == &device_ ||
                          buffer.place.storage == Storage::pageable;
    if (as_it_is) return memory;
    if (!buffer.place.on_gpu())
      return device_.register_host(memory.host, memory.size, memory.owner);
    if (!device_.can_access(buffer.device->info().bus_id)) {
      throw Failure("GPU {} has no peer access to GPU {}", transfer_.device, buffer.place.index);
    }
    return device_.import_memory(buffer.device->export_memory(memory.device, memory.size));
  }

  template <typename T>
  T* upload(const std::vector<T>& records) {
    return reinterpret_cast<T*>(arena_.store(std::as_bytes(std::span(records))).address);
  }

  const std::int64_t* shifts(const std::vector<backend::Memory>& side) {
    std::vector<std::int64_t> table(side.size() + 1);
    for (std::size_t i = 0; i < side.size(); ++i) {
      table[i + 1] = reinterpret_cast<std::intptr_t>(side[i].device) -
                     reinterpret_cast<std::intptr_t>(side[0].device);
    }
    return upload(table);
  }

  void load(const Plan& plan, int threads) {
    const Bytes head{sizeof(kernels::Status)};
    status_ = device_.allocate(
        head + Bytes{sizeof(kernels::ThreadBlockStatus)} * plan.thread_blocks.size(),
        backend::MemoryKind::pinned);
    launch_.context = {.counters = upload(std::vector<kernels::Counters>(1)),
                       .status = status_.on_device<kernels::Status>(),
                       .thread_block_status = status_.on_device<kernels::ThreadBlockStatus>(head)};
    launch_.calls = 1;
    launch_.bindings[0] = {
        .input = sources_[0].device,
        .output = sinks_[0].device,
        .input_shifts = shifts(sources_),
        .output_shifts = shifts(sinks_),
        .signature = {
            .collective = Collective::allreduce, .type = DataType::uint32, .op = Operator::sum}};
    const auto store = [&](std::span<const std::byte> image) {
      return arena_.store(image).address;
    };
    kernels::DevicePlan(plan, std::vector<kernels::Endpoint*>(plan.ports.size()), {}, store)
        .complete(launch_, threads, device_.info().wave);
  }

  const Transfer& transfer_;
  std::shared_ptr<backend::Device> cpu_;  ///< its own, so that its threads keep to one NUMA node
  backend::Device& device_;
  std::vector<backend::Memory> sources_;
  std::vector<backend::Memory> sinks_;
  runtime::Arena arena_{device_, backend::MemoryKind::device, 256_KiB};
  backend::Memory status_;
  kernels::Launch launch_;
  std::vector<backend::Copy> copies_;
  backend::OwnedStream stream_ = device_.create_stream();
  backend::Event began_ = device_.create_event(true);
  backend::Event ended_ = device_.create_event(true);
};

}  // namespace

std::unique_ptr<TransferTask> stream_task(const Host& host, const Transfer& transfer,
                                          const Payload& payload) {
  return std::make_unique<StreamTask>(host, transfer, payload);
}

}  // namespace lockstep::probe
