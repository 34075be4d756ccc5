#include "backend/hip/gpu_device.hpp"

#include <algorithm>
#include <cstdlib>

#include "backend/hip/gpu_memory.hpp"
#include "backend/hip/gpu_streams.hpp"
#include "backend/hip/releases.hpp"
#include "base/embedded.hpp"
#include "base/files.hpp"

namespace lockstep {
std::span<const EmbeddedFile> code_objects();
}  // namespace lockstep

namespace lockstep::backend {
namespace {

/// HIP gives the first two parts of a name as a version, and its own structure of properties
/// changes between releases.
std::string arch_of(Gpu gpu) {
  const int major = gpu.driver.attribute(kMajorVersion, gpu.ordinal);
  const int minor = gpu.driver.attribute(kMinorVersion, gpu.ordinal);
  if (gpu.driver.vendor == Vendor::nvidia) return fmt::format("sm_{}{}", major, minor);
  const char stepping = major == 9 && minor == 4 ? '2' : major == 9 && minor == 0 ? 'a' : '0';
  return fmt::format("gfx{}{}{}", major, minor, stepping);
}

DeviceInfo describe(Gpu gpu) {
  constexpr int kLongest = 255;
  std::array<char, kLongest + 1> name{};
  std::array<char, kLongest + 1> bus_id{};
  gpu.driver.device_name(name.data(), kLongest, gpu.ordinal);
  gpu.driver.bus_id(bus_id.data(), kLongest, gpu.ordinal);
  for (char& c : bus_id) c = static_cast<char>(std::tolower(c));
  return {.name = name.data(),
          .arch = arch_of(gpu),
          .bus_id = bus_id.data(),
          .ordinal = gpu.ordinal,
          .wave = gpu.driver.attribute(kWaveWidth, gpu.ordinal),
          .compute_units = gpu.driver.attribute(kComputeUnits, gpu.ordinal),
          .batched_copies = gpu.driver.has_batched_copies()};
}

std::string_view code_object_for(Gpu gpu, const std::string& arch) {
  if (const char* path = std::getenv("LOCKSTEP_KERNEL_FILE"); path != nullptr && *path != 0) {
    static const std::string contents = read_file(path, 256_MiB);
    return contents;
  }
  const bool amd = gpu.driver.vendor == Vendor::amd;
  for (const EmbeddedFile& file : code_objects()) {
    if (file.name == (amd ? arch + ".co" : "cuda.fatbin")) return file.contents;
  }
  throw Failure(
      "this build has no kernels for GPU {} ({}): build with {}", gpu.ordinal, arch,
      amd ? "clang 19 or later, and that name in LOCKSTEP_AMD_ARCHS" : "nvcc on the PATH");
}

/// What all ranks on a GPU share. It is made for the first, and stays.
struct Resident {
  /// Loading or unloading a module waits for running kernels, which may be waiting for this rank.
  std::array<void*, std::size(kernels::kKernelSymbols)> functions{};
};

const Resident& resident_on(Gpu gpu, const std::string& arch) {
  static std::mutex mutex;
  static auto* const all = new std::map<int, Resident>;
  const std::scoped_lock lock(mutex);
  if (const auto found = all->find(gpu.ordinal); found != all->end()) return found->second;
  const RelaxedScope scope(gpu);
  void* module = nullptr;
  Resident resident;
  gpu.driver.module_load(&module, code_object_for(gpu, arch).data());
  // This also ends CUDA's lazy loading, which would otherwise wait until the first launch.
  for (std::size_t i = 0; i < resident.functions.size(); ++i) {
    gpu.driver.module_function(&resident.functions[i], module, kernels::kKernelSymbols[i]);
  }
  return (*all)[gpu.ordinal] = resident;
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(Gpu gpu)
      : gpu_(gpu),
        driver_(gpu.driver),
        info_(describe(gpu)),
        resident_(resident_on(gpu, info_.arch)),
        memory_(gpu) {}

  const DeviceInfo& info() const override { return info_; }

  bool can_access(const std::string& bus_id) override {
    if (bus_id == info_.bus_id) return true;
    const std::optional<int> peer = gpu_at(bus_id);
    int possible = 0;
    return peer && driver_.can_access_peer.attempt(&possible, gpu_.ordinal, *peer) == 0 &&
           possible != 0;
  }

  Memory allocate(Bytes size, MemoryKind kind) override {
    return counted(memory_.allocate(size, kind), kind);
  }
  Memory register_host(std::byte* host, Bytes size, std::shared_ptr<void> owner) override {
    return memory_.register_host(host, size, std::move(owner));
  }
  MemoryHandle export_memory(const std::byte* address, Bytes size) override {
    return memory_.export_memory(address, size);
  }
  Memory import_memory(const MemoryHandle& handle) override {
    return memory_.import_memory(handle);
  }
  std::optional<DmaBuf> export_dma_buf(const std::byte* address, Bytes size) override {
    const RelaxedScope scope(gpu_);
    return driver_.export_dma_buf(address, size);
  }
  void copy_now(const Copy& copy) override { memory_.copy_now(copy); }

  OwnedStream create_stream() override { return create_gpu_stream(gpu_); }
  Event create_event(bool timed) override { return create_gpu_event(gpu_, timed); }

  void launch(const kernels::Launch& launch, Stream stream) override {
    if (launch.threads <= 0 || launch.threads % info_.wave != 0 ||
        launch.threads > kernels::kMaxThreads) {
      throw BadInput(
          "a thread block of {} threads cannot run on {}: it takes a multiple of {}, up to {}",
          launch.threads, info_.arch, info_.wave, kernels::kMaxThreads);
    }
    // Thread blocks wait for each other, so one that had to wait for a compute unit would hang them
    // all.
    if (launch.thread_blocks > info_.compute_units) {
      throw BadInput("{} thread blocks cannot run together on the {} compute units of GPU {}",
                     launch.thread_blocks, info_.compute_units, gpu_.ordinal);
    }
    const GpuScope scope(gpu_);
    void* const kernel = resident_.functions[static_cast<std::size_t>(launch.kernel)];
    if (driver_.vendor == Vendor::amd) return driver_.launch(kernel, launch, stream);
    kernels::Launch narrowed = launch;
    narrowed.threads = std::min(launch.threads, kernels::kMaxNvidiaThreads);
    driver_.launch(kernel, narrowed, stream);
  }
  void copy(const Copy& copy, Stream stream) override {
    const GpuScope scope(gpu_);
    driver_.copy(copy, stream);
  }
  void copy_batch(std::span<const Copy> copies, Stream stream) override {
    const GpuScope scope(gpu_);
    driver_.copy_batch(copies, stream);
  }
  void record(const Event& event, Stream stream) override {
    const GpuScope scope(gpu_);
    driver_.event_record(event.get(), stream);
  }
  void wait(const Event& event, Stream stream) override { wait_for_gpu_event(gpu_, event, stream); }

  void flush(Stream /*stream*/) override {}
  void synchronize(Stream stream) override {
    const RelaxedScope scope(gpu_);
    driver_.stream_synchronize(stream);
  }
  bool has_happened(const Event& event) override { return gpu_event_has_happened(gpu_, event); }
  void hold_memory_until(const Event& event) override {
    release_in_background([gpu = gpu_, event] {
      try {
        await_gpu_event(gpu, event);
      } catch (const Failure&) {
        return;  // the GPU has faulted, and runs nothing more
      }
    });
  }
  Time elapsed(const Event& start, const Event& end) override {
    const RelaxedScope scope(gpu_);
    float milliseconds = 0;
    driver_.event_elapsed(&milliseconds, start.get(), end.get());
    return std::chrono::duration<double, std::milli>(milliseconds);
  }

  std::optional<std::uint64_t> capture_of(Stream stream) override {
    if (stream == nullptr) return std::nullopt;
    const GpuScope scope(gpu_);
    int status = codes::kCaptureStatusNone;
    unsigned long long id = 0;
    driver_.capture_info(stream, &status, &id);
    if (status == codes::kCaptureStatusNone) return std::nullopt;
    return id;
  }
  void begin_capture(Stream stream) override {
    const GpuScope scope(gpu_);
    driver_.capture_begin(stream, codes::kCaptureThreadLocal);
  }
  Graph end_capture(Stream stream) override {
    const RelaxedScope scope(gpu_);
    void* graph = nullptr;
    driver_.capture_end(stream, &graph);
    const std::shared_ptr<void> description = own_handle(gpu_, driver_.graph_destroy, graph);
    OpaqueGraph* executable = nullptr;
    driver_.instantiate(&executable, graph, 0);
    return own_handle(gpu_, driver_.executable_destroy, executable);
  }
  void replay(const Graph& graph, Stream stream) override {
    const GpuScope scope(gpu_);
    driver_.graph_launch(graph.get(), stream);
  }

 private:
  Gpu gpu_;
  const Driver& driver_;
  DeviceInfo info_;
  const Resident& resident_;
  GpuMemory memory_;
};

}  // namespace

void allow_ranks_to_share_gpus() {
  setenv("GPU_MAX_HW_QUEUES", "32", 0);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
}

int gpu_count() { return find_driver().gpus; }

int current_gpu() {
  const Driver* driver = find_driver().driver;
  return driver != nullptr ? driver->current_gpu() : 0;
}

std::optional<int> gpu_at(const std::string& bus_id) {
  const Driver* driver = find_driver().driver;
  int ordinal = 0;
  if (driver == nullptr || driver->by_bus_id.attempt(&ordinal, bus_id.c_str()) != 0) return {};
  return ordinal;
}

void choose_gpu(int ordinal) { find_driver().driver->enter(ordinal); }

void free_on_gpu(void* address) {
  const FoundDriver& found = find_driver();
  if (found.driver == nullptr) throw Failure("no GPU was found ({})", found.obstacles);
  found.driver->free(address);
}

std::shared_ptr<Device> open_gpu(int ordinal) {
  const FoundDriver& found = find_driver();
  if (found.driver == nullptr) throw Failure("no GPU was found ({})", found.obstacles);
  if (ordinal < 0 || ordinal >= found.gpus) {
    throw Failure("there is no GPU {}: this process sees {}", ordinal, found.gpus);
  }
  return std::make_shared<GpuDevice>(Gpu{*found.driver, ordinal});
}

}  // namespace lockstep::backend
