// A write or a read between two NICs, of which this node has one or both.
#include "probe/real/task.hpp"
#include "runtime/network/network.hpp"

namespace lockstep::probe {
namespace {

class NicTask final : public TransferTask {
 public:
  NicTask(const Host& host, const Transfer& transfer, const Payload& payload,
          std::chrono::duration<double> timeout)
      : transfer_(transfer), timeout_(timeout) {
    if (!payload.sources.empty())
      open(ends_[kSource], host, payload.sources[0], transfer.from(), transfer.to());
    if (!payload.sinks.empty())
      open(ends_[kSink], host, payload.sinks[0], transfer.to(), transfer.from());
  }

  runtime::Packet offer() const override {
    const auto card = [](const End& end) {
      return end.connection ? runtime::pack(end.connection->address(), end.region->remote()) : "";
    };
    return runtime::pack(std::vector{card(ends_[kSource]), card(ends_[kSink])});
  }

  void connect(std::string_view source, std::string_view sink) override {
    using Cards = std::vector<runtime::Packet>;
    join(ends_[kSource], runtime::unpack<Cards>(sink).at(kSink));
    join(ends_[kSink], runtime::unpack<Cards>(source).at(kSource));
  }

  void start() override {
    const End& end = worker();
    const net::Local own{end.region.get(), {}, transfer_.bytes};
    began_ = std::chrono::steady_clock::now();
    if (transfer_.pulls) {
      ticket_ = end.connection->read(end.far, own);
    } else {
      end.connection->write(own, end.far);
      ticket_ = end.connection->settle();
    }
  }

  std::optional<Time> poll() override {
    const Time taken = std::chrono::steady_clock::now() - began_;
    if (worker().connection->done(ticket_)) return taken;
    if (taken > timeout_) throw Failure("it did not end within {} s", timeout_.count());
    return std::nullopt;
  }

 private:
  enum Side : std::uint8_t { kSource, kSink };

  struct End {
    std::unique_ptr<net::Region> region;
    std::unique_ptr<net::Connection> connection;
    net::Remote far;
  };

  const End& worker() const { return ends_[transfer_.pulls ? kSink : kSource]; }

  void open(End& end, const Host& host, const Buffer& buffer, tuner::TransferEnd own,
            tuner::TransferEnd other) const {
    net::Nic& nic = host.nic(own.index);
    const backend::Memory& memory = buffer.memory;
    end.region =
        buffer.device->info().is_gpu()
            ? runtime::register_device_memory(
                  nic, *buffer.device, memory.device, memory.size,
                  runtime::dma_buf_use(tuner::Settings::from_environment(), *buffer.device))
            : nic.register_memory({memory.host, memory.size, buffer.page});
    if (!end.region) {
      throw Failure("NIC {} of node {} cannot reach GPU memory: try --memory host", own.index,
                    own.node);
    }
    end.connection = nic.open(fmt::format("NIC {} of node {}", other.index, other.node),
                              transfer_.sub_executors);
  }

  static void join(End& end, std::string_view card) {
    if (!end.connection) return;
    runtime::Unpacker fields(card);
    end.connection->connect(fields.take<net::Address>());
    end.far = fields.take<net::Remote>();
  }

  const Transfer& transfer_;
  std::chrono::duration<double> timeout_;
  std::array<End, 2> ends_;
  std::chrono::steady_clock::time_point began_;
  net::Ticket ticket_{};
};

}  // namespace

std::unique_ptr<TransferTask> nic_task(const Host& host, const Transfer& transfer,
                                       const Payload& payload,
                                       std::chrono::duration<double> timeout) {
  return std::make_unique<NicTask>(host, transfer, payload, timeout);
}

}  // namespace lockstep::probe
