#include "backend/cpu/cpu_device.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/host_stream.hpp"
#include "backend/cpu/thread_blocks.hpp"
#include "backend/shared_memory.hpp"
#include "model/names.hpp"

namespace lockstep::backend {
namespace {

/// The null streams that this thread has given work and not yet flushed.
thread_local std::vector<std::weak_ptr<HostStream>> unflushed_streams;

Memory allocate_private(Bytes size) {
  const std::size_t mapped = std::max(size, 1_B).count;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Failure("cannot allocate {} of host memory", readable(size));
  auto* address = static_cast<std::byte*>(start);
  return {address, address, size,
          std::shared_ptr<void>(start, [mapped](void* range) { munmap(range, mapped); })};
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(LaunchRunner runner) { engine_->run_launch = std::move(runner); }

  const DeviceInfo& info() const override { return info_; }
  bool can_access(const std::string& /*bus_id*/) override { return true; }

  Memory allocate(Bytes size, MemoryKind kind) override {
    return counted(kind == MemoryKind::pinned ? allocate_private(size) : allocate_shared(size),
                   kind);
  }
  Memory register_host(std::byte* host, Bytes size, std::shared_ptr<void> owner) override {
    return {host, host, size, std::move(owner)};
  }
  MemoryHandle export_memory(const std::byte* address, Bytes size) override {
    return export_host(address, size);
  }
  Memory import_memory(const MemoryHandle& handle) override { return import_host(handle); }
  std::optional<DmaBuf> export_dma_buf(const std::byte* /*address*/, Bytes /*size*/) override {
    return std::nullopt;
  }
  void copy_now(const Copy& copy) override { std::copy_n(copy.from, copy.bytes.count, copy.to); }

  OwnedStream create_stream() override {
    return std::reinterpret_pointer_cast<OpaqueStream>(
        std::make_shared<HostStream>(engine_, /*deferred=*/false));
  }
  Event create_event(bool /*timed*/) override {
    return std::reinterpret_pointer_cast<OpaqueEvent>(std::make_shared<HostEvent>());
  }

  void launch(const kernels::Launch& launch, Stream stream) override {
    use(stream).enqueue(launch);
  }
  void copy(const Copy& copy, Stream stream) override { use(stream).enqueue(copy); }
  void copy_batch(std::span<const Copy> copies, Stream stream) override {
    for (const Copy& one : copies) copy(one, stream);
  }
  void record(const Event& event, Stream stream) override { use(stream).record(host(event)); }
  void wait(const Event& event, Stream stream) override { use(stream).wait(host(event)); }

  void flush(Stream stream) override {
    if (!is_null(stream)) return;
    // Our work may wait for that of the other ranks that this thread drives.
    for (const std::weak_ptr<HostStream>& unflushed : unflushed_streams) {
      const std::shared_ptr<HostStream> other = unflushed.lock();
      if (other && other != null_stream_) other->start();
    }
    unflushed_streams.clear();
    null_stream_->finish();
  }

  void synchronize(Stream stream) override {
    if (is_null(stream)) return flush(stream);
    if (host(stream).capture()) throw Failure("a capturing stream cannot be synchronised");
    host(stream).finish();
  }

  bool has_happened(const Event& event) override {
    return host(event)->await(std::chrono::milliseconds(0));
  }
  void hold_memory_until(const Event& event) override { host(event)->await(); }
  Time elapsed(const Event& start, const Event& end) override {
    return time_of(*host(end)) - time_of(*host(start));
  }

  std::optional<std::uint64_t> capture_of(Stream stream) override {
    const std::shared_ptr<HostGraph> graph = host(stream).capture();
    return graph ? std::optional(graph->id) : std::nullopt;
  }
  void begin_capture(Stream stream) override { host(stream).begin_capture(); }
  Graph end_capture(Stream stream) override {
    return std::reinterpret_pointer_cast<OpaqueGraph>(host(stream).end_capture());
  }
  void replay(const Graph& graph, Stream stream) override {
    use(stream).enqueue(std::reinterpret_pointer_cast<HostGraph>(graph));
  }

 private:
  /// 1 and 2 are HIP's and CUDA's names for the legacy and the per-thread default stream.
  static bool is_null(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 2; }

  static std::shared_ptr<HostEvent> host(const Event& event) {
    return std::reinterpret_pointer_cast<HostEvent>(event);
  }
  HostStream& host(Stream stream) const {
    return is_null(stream) ? *null_stream_ : *reinterpret_cast<HostStream*>(stream);
  }
  HostStream& use(Stream stream) const {
    if (is_null(stream)) unflushed_streams.emplace_back(null_stream_);
    return host(stream);
  }

  static std::chrono::steady_clock::time_point time_of(HostEvent& event) {
    const std::scoped_lock lock(event.mutex);
    return event.time;
  }

  DeviceInfo info_{.name = "CPU",
                   .arch = "cpu",
                   .compute_units = static_cast<int>(std::thread::hardware_concurrency()),
                   .batched_copies = true};
  std::shared_ptr<StreamEngine> engine_ = std::make_shared<StreamEngine>();
  std::shared_ptr<HostStream> null_stream_ = std::make_shared<HostStream>(engine_, true);
};

}  // namespace

std::shared_ptr<Device> open_cpu() { return open_cpu(run_thread_blocks); }

std::shared_ptr<Device> open_cpu(LaunchRunner runner) {
  return std::make_shared<CpuDevice>(std::move(runner));
}

}  // namespace lockstep::backend
