#include "runtime/one_sided/one_sided_proxy.hpp"

#include "backend/cpu/scheduler.hpp"

namespace lockstep::runtime {
namespace {

/// What a sender asks before its first delivery to a peer or to a window.
struct Introduction {
  int nic = 0;  ///< the receiver's
  std::uint32_t window = 0;
  bool must_stage = false;
};

}  // namespace

OneSidedProxy::OneSidedProxy(Surroundings surroundings, Postbox postbox)
    : around_(std::move(surroundings)),
      postbox_(postbox),
      exposure_(around_.mesh, around_.device, around_.job, around_.settings, around_.log) {
  around_.mesh.serve(Service::one_sided, [this](Rank from, std::string_view question) {
    return answer(from, question);
  });
  around_.mesh.serve(Service::one_sided_failover, [this](Rank, std::string_view question) {
    if (around_.monitor.aborted()) throw Failure("its communicator has failed");
    const auto lock = visit();
    return exposure_.answer(question);
  });
}

OneSidedProxy::~OneSidedProxy() {
  around_.mesh.serve(Service::one_sided, nullptr);
  around_.mesh.serve(Service::one_sided_failover, nullptr);
}

std::unique_lock<std::mutex> OneSidedProxy::visit() {
  ++visitors_;
  std::unique_lock lock(mutex_);
  --visitors_;
  return lock;
}

void OneSidedProxy::add_window(std::uint32_t window, std::byte* start, Bytes size) {
  const auto lock = visit();
  exposure_.add(window, start, size);
}

void OneSidedProxy::remove_window(std::uint32_t window) {
  const auto lock = visit();
  exposure_.remove(window);
}

std::uint64_t OneSidedProxy::submit(std::vector<Delivery> deliveries, bool replayed) {
  for (const Delivery& delivery : deliveries) introduce(delivery);
  const auto lock = visit();
  batches_[++submitted_] = {std::move(deliveries), replayed};
  return submitted_;
}

void OneSidedProxy::introduce(const Delivery& delivery) {
  Mesh& mesh = around_.mesh;
  auto lock = visit();
  Introduction introduction{.window = delivery.target};
  net::Address address;
  if (!out_.contains(delivery.peer)) {
    const auto [exit, entry] = exposure_.nics_to(delivery.peer);
    out_.try_emplace(delivery.peer, exposure_, exit, mesh.describe(delivery.peer),
                     around_.settings.ib_qps_per_connection);
    address = out_.at(delivery.peer).connection().address();
    introduction.nic = entry;
  }
  PutSender& line = out_.at(delivery.peer);
  const bool has_data = delivery.bytes > 0_B;
  const bool reaches_source = has_data && exposure_.region(delivery.source, line.nic());
  const std::pair key(delivery.target, reaches_source);
  if (line.landings.contains(key)) return;
  introduction.must_stage = !reaches_source;

  lock.unlock();
  const Packet reply = mesh.ask(Service::one_sided, delivery.peer, pack(introduction, address));
  lock = visit();
  Unpacker fields(reply);
  if (const auto theirs = fields.take<net::Address>(); !theirs.empty())
    line.connection().connect(theirs);
  const Landing landing = line.landings[key] = fields.take<Landing>();
  if (has_data) {
    around_.log.info(Subsystem::net, "puts to window {} of rank {} go through the proxy{}",
                     delivery.target, delivery.peer,
                     landing.staged ? ", staged in host memory" : "");
  }
  start();
}

Packet OneSidedProxy::answer(Rank from, std::string_view question) {
  Unpacker fields(question);
  const auto introduction = fields.take<Introduction>();
  const auto theirs = fields.take<net::Address>();
  const auto lock = visit();
  net::Address address;
  if (!theirs.empty()) {
    in_.try_emplace(from, exposure_, introduction.nic, around_.mesh.describe(from),
                    around_.settings.ib_qps_per_connection);
    in_.at(from).connection().connect(theirs);
    address = in_.at(from).connection().address();
    start();
  }
  return pack(address, introduction.window == 0
                           ? Landing{}
                           : in_.at(from).landing(introduction.window, introduction.must_stage));
}

void OneSidedProxy::start() {
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void OneSidedProxy::run(const std::stop_token& stop) {
  backend::Backoff backoff;
  try {
    while (!stop.stop_requested() && !around_.monitor.aborted()) {
      if (visitors_ > 0) {
        std::this_thread::yield();
      } else if (work()) {
        backoff.reset();
      } else {
        backoff.pause();
      }
    }
  } catch (const std::exception& error) {
    around_.report(fmt::format("a one-sided call failed: {}", error.what()));
  }
}

bool OneSidedProxy::work() {
  const std::scoped_lock lock(mutex_);
  bool progressed = poll_doorbell();
  std::optional<Rank> laggard;
  for (auto& [peer, line] : out_) {
    progressed |= line.advance();
    if (line.busy()) laggard = peer;
  }
  for (auto& [peer, line] : in_) progressed |= line.advance(postbox_.proxied[index(peer)]);
  progressed |= exposure_.poll();

  if (progressed) last_progress_ = Clock::now();
  if (laggard) {
    check_deadline(*laggard);
  } else if (std::exchange(delivering_, false)) {
    kernels::store_release(*postbox_.doorbell, 0);
  }
  return progressed;
}

bool OneSidedProxy::poll_doorbell() {
  const std::uint64_t number = delivering_ ? 0 : kernels::load_acquire(*postbox_.doorbell);
  if (number == 0) return false;
  const PutBatch& batch = batches_.at(number);
  for (const Delivery& delivery : batch.deliveries) out_.at(delivery.peer).take(delivery);
  if (!batch.replayed) batches_.erase(number);
  return delivering_ = true;
}

void OneSidedProxy::check_deadline(Rank laggard) const {
  if (Clock::now() - last_progress_ < around_.settings.timeout) return;
  throw Failure("{} has confirmed no put for {} ms: it is stopped or cut off",
                around_.mesh.describe(laggard), around_.settings.timeout.count());
}

}  // namespace lockstep::runtime
