// A device that shows a test the work that it is given, and lets the test spoil a copy.
#pragma once

#include <functional>

#include "backend/device.hpp"

namespace lockstep::test {

class TappedDevice : public backend::Device {
  using Copy = backend::Copy;
  using Event = backend::Event;
  using Memory = backend::Memory;
  using Stream = backend::Stream;

 public:
  struct Seen {
    int copies = 0;  ///< alone or in batches
    int batches = 0;
    int launches = 0;
    Bytes longest_copy;
  };

  explicit TappedDevice(std::shared_ptr<Device> real) : real_(std::move(real)) {}

  Seen seen;
  /// Gets each copy that is enqueued, and its number from 0.
  std::function<void(Copy&, int)> tamper;

  Bytes allocated() const override { return real_->allocated(); }

  void launch(const kernels::Launch& launch, Stream stream) override {
    ++seen.launches;
    real_->launch(launch, stream);
  }
  void copy(const Copy& copy, Stream stream) override { real_->copy(tapped(copy), stream); }
  void copy_batch(std::span<const Copy> copies, Stream stream) override {
    ++seen.batches;
    std::vector<Copy> batch;
    for (const Copy& copy : copies) batch.push_back(tapped(copy));
    real_->copy_batch(batch, stream);
  }

  // clang-format off
  const backend::DeviceInfo& info() const override { return real_->info(); }
  bool can_access(const std::string& bus_id) override { return real_->can_access(bus_id); }
  Memory allocate(Bytes size, backend::MemoryKind kind) override { return real_->allocate(size, kind); }
  Memory register_host(std::byte* host, Bytes size, std::shared_ptr<void> owner) override { return real_->register_host(host, size, std::move(owner)); }
  backend::MemoryHandle export_memory(const std::byte* at, Bytes size) override { return real_->export_memory(at, size); }
  Memory import_memory(const backend::MemoryHandle& handle) override { return real_->import_memory(handle); }
  std::optional<backend::DmaBuf> export_dma_buf(const std::byte* at, Bytes size) override { return real_->export_dma_buf(at, size); }
  void copy_now(const Copy& copy) override { real_->copy_now(copy); }
  backend::OwnedStream create_stream() override { return real_->create_stream(); }
  Event create_event(bool timed) override { return real_->create_event(timed); }
  void record(const Event& event, Stream stream) override { real_->record(event, stream); }
  void wait(const Event& event, Stream stream) override { real_->wait(event, stream); }
  void flush(Stream stream) override { real_->flush(stream); }
  void synchronize(Stream stream) override { real_->synchronize(stream); }
  bool has_happened(const Event& event) override { return real_->has_happened(event); }
  void hold_memory_until(const Event& event) override { real_->hold_memory_until(event); }
  Time elapsed(const Event& start, const Event& end) override { return real_->elapsed(start, end); }
  std::optional<std::uint64_t> capture_of(Stream stream) override { return real_->capture_of(stream); }
  void begin_capture(Stream stream) override { real_->begin_capture(stream); }
  backend::Graph end_capture(Stream stream) override { return real_->end_capture(stream); }
  void replay(const backend::Graph& graph, Stream stream) override { real_->replay(graph, stream); }
  // clang-format on

 private:
  Copy tapped(Copy copy) {
    seen.longest_copy = std::max(seen.longest_copy, copy.bytes);
    if (tamper) tamper(copy, seen.copies);
    ++seen.copies;
    return copy;
  }

  std::shared_ptr<Device> real_;
};

}  // namespace lockstep::test
