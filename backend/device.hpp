// One GPU, or the CPU standing in for one: memory, streams and launches.
// Every function may be called from any thread, and throws Failure when the device refuses.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/time.hpp"
#include "kernels/launch.hpp"

namespace lockstep::backend {

struct DeviceInfo {
  std::string name;    ///< "AMD Instinct MI300X"
  std::string arch;    ///< "gfx942", "sm_90", "cpu"
  std::string bus_id;  ///< "0000:05:00.0" in lower case; empty for the CPU
  int ordinal = -1;    ///< among this process's GPUs; -1 for the CPU
  int wave = 1;
  int compute_units = 1;  ///< each keeps at least one thread block resident
  bool batched_copies = false;

  bool is_gpu() const { return ordinal >= 0; }
};

enum class MemoryKind : std::uint8_t {
  device,       ///< ordinary device memory: users' buffers, plans, endpoints
  uncached,     ///< device memory that others write while kernels run: FIFOs and signals
  staging,      ///< likewise but not cleared: slots that are never read before they are written
  pinned,       ///< coherent host memory that kernels reach; only this process can import it
  shared_host,  ///< likewise, and other processes can: FIFOs between GPUs with no peer access
};

/// An allocation, registration or import, which ends when its last copy does.
struct Memory {
  std::byte* device = nullptr;  ///< the address for kernels and copies
  std::byte* host = nullptr;    ///< the address for host code, which may differ; null if none
  Bytes size;
  std::shared_ptr<void> owner;

  template <typename T>
  T* on_device(Bytes offset = {}) const {
    return reinterpret_cast<T*>(device + offset.count);
  }
  template <typename T>
  T* on_host(Bytes offset = {}) const {
    return reinterpret_cast<T*>(host + offset.count);
  }
};

/// Names a range of memory to the other ranks of a host. It travels as plain bytes.
struct MemoryHandle {
  enum class Route : std::uint8_t { none, ipc, file };

  std::uint64_t process = 0;  ///< random, and the same for all handles of one process
  std::uint64_t address = 0;
  Bytes size;
  Bytes offset;               ///< of the range in its allocation
  std::int32_t ordinal = -1;  ///< the GPU that holds it; -1 for host memory
  std::int32_t refusal = 0;   ///< the driver's error, if that is why there is no route
  Route route = Route::none;  ///< for other processes; the exporter's own can always import
  std::array<std::byte, 64> key{};
};

/// A descriptor that lets a NIC reach device memory. The caller closes it.
struct DmaBuf {
  int descriptor;
  Bytes offset;  ///< of the requested address
};

struct Copy {
  std::byte* to;
  const std::byte* from;
  Bytes bytes;
};

/// A hipStream_t or cudaStream_t, or a stream that the CPU device made. Null is the default stream.
using Stream = struct OpaqueStream*;
using OwnedStream = std::shared_ptr<OpaqueStream>;
using Event = std::shared_ptr<struct OpaqueEvent>;
using Graph = std::shared_ptr<struct OpaqueGraph>;

class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  /// Whether kernels here can reach the memory of the GPU with that bus id.
  virtual bool can_access(const std::string& bus_id) = 0;

  // These complete before they return, wait for no stream, and are safe during a graph capture.
  // Releasing what they return waits for no stream either: a busy GPU gets its memory back later.

  /// Zeroed, and on a 4 KiB boundary. On the CPU each allocation but a pinned one holds a file
  /// descriptor, so carve small objects out of a large one.
  virtual Memory allocate(Bytes size, MemoryKind kind) = 0;
  /// Pins the caller's memory and maps it for kernels. A registration may outlast its Memory, and
  /// holds `owner` until it has really ended.
  virtual Memory register_host(std::byte* host, Bytes size, std::shared_ptr<void> owner) = 0;
  /// For any range of device addresses. On the CPU, only what `allocate` gave has a route.
  virtual MemoryHandle export_memory(const std::byte* address, Bytes size) = 0;
  /// The exporter must still hold the memory, and keep it for as long as it is in use here.
  virtual Memory import_memory(const MemoryHandle& handle) = 0;
  virtual std::optional<DmaBuf> export_dma_buf(const std::byte* address, Bytes size) = 0;
  /// Either side may be device or ordinary host memory.
  virtual void copy_now(const Copy& copy) = 0;

  /// A stream that does not synchronise with the null stream.
  virtual OwnedStream create_stream() = 0;
  /// One that is not `timed` is cheaper to record. It orders this device's kernels, but does not
  /// make their results visible to the host.
  virtual Event create_event(bool timed) = 0;

  // These only enqueue, and can be captured.

  virtual void launch(const kernels::Launch& launch, Stream stream) = 0;
  virtual void copy(const Copy& copy, Stream stream) = 0;
  /// The copies run in no particular order. Needs `batched_copies`, and a stream that is neither
  /// null nor capturing.
  virtual void copy_batch(std::span<const Copy> copies, Stream stream) = 0;
  virtual void record(const Event& event, Stream stream) = 0;
  virtual void wait(const Event& event, Stream stream) = 0;

  /// Ends a call or a group. The CPU's null stream starts its work here, on the calling thread, and
  /// has finished it on return; for any other stream this does nothing. A thread that drives
  /// several ranks enqueues for all of them before it flushes any.
  virtual void flush(Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual bool has_happened(const Event& event) = 0;
  /// Memory that is released from now on stays in place until the event has happened. The CPU
  /// waits for it here, and a GPU only for a moment.
  virtual void hold_memory_until(const Event& event) = 0;
  virtual Time elapsed(const Event& start, const Event& end) = 0;

  /// Identifies the capture that `stream` is part of, if any.
  virtual std::optional<std::uint64_t> capture_of(Stream stream) = 0;
  virtual void begin_capture(Stream stream) = 0;
  virtual Graph end_capture(Stream stream) = 0;
  virtual void replay(const Graph& graph, Stream stream) = 0;

  /// The device memory that came from this object's `allocate` and has not been released.
  virtual Bytes allocated() const { return {*allocated_}; }

 protected:
  /// `allocate` passes its result through this.
  Memory counted(Memory memory, MemoryKind kind);

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> allocated_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
};

}  // namespace lockstep::backend
