#include "runtime/one_sided/put_connection.hpp"

#include "kernels/host_access.hpp"

namespace lockstep::runtime {
namespace {

constexpr std::size_t kMostUnconfirmed = 32;

net::Signal signal_of(const PutDescriptor& descriptor) {
  return {descriptor.window, descriptor.staged, descriptor.signals, descriptor.offset.count,
          descriptor.bytes.count};
}

PutDescriptor descriptor_in(const net::Signal& words) {
  return {
      static_cast<std::uint32_t>(words[0]), words[1] != 0, words[2] != 0, {words[3]}, {words[4]}};
}

}  // namespace

net::Local PutConnectionEnd::slot(std::uint64_t descriptor, Bytes bytes) {
  if (!slots_region_) {
    slots_.resize((kSlotBytes * kSlots).count);
    slots_region_ = exposure_.nic(nic_).register_memory({slots_.data(), kSlotBytes * kSlots});
  }
  return {slots_region_.get(), kSlotBytes * (descriptor % kSlots), least(bytes, kSlotBytes)};
}

bool PutSender::advance() {
  bool progressed = false;
  for (; !unconfirmed_.empty() && connection().receive(); progressed = true)
    unconfirmed_.pop_front();
  for (; !unsent_.empty() && send_piece(unsent_.front()); progressed = true) {
    if (unsent_.front().bytes == 0_B) unsent_.pop_front();
  }
  if (busy() && !connection().outage().empty()) throw Failure("{}", connection().outage());
  return progressed;
}

bool PutSender::send_piece(Delivery& rest) {
  if (unconfirmed_.size() >= kMostUnconfirmed) return false;
  PutDescriptor descriptor{.window = rest.target, .offset = rest.to, .bytes = rest.bytes};
  std::shared_ptr<const net::Region> source;
  if (rest.bytes > 0_B) {
    source = exposure().region(rest.source, nic());
    const Landing& landing = landings.at({rest.target, source != nullptr});
    descriptor.staged = landing.staged;
    if (!landing.staged) {
      connection().write({source.get(), rest.from, rest.bytes}, landing.place + rest.to);
    } else if (unconfirmed_.size() < kSlots) {
      const net::Local piece = slot(descriptors_, rest.bytes);
      descriptor.bytes = piece.bytes;
      exposure().device().copy_now(
          {piece.data(), exposure().address(rest.source, rest.from, piece.bytes), piece.bytes});
      connection().write(piece, landing.place + piece.offset);
    } else {
      return false;
    }
  }
  rest.from += descriptor.bytes;
  rest.to += descriptor.bytes;
  rest.bytes -= descriptor.bytes;
  descriptor.signals = rest.signals && rest.bytes == 0_B;
  connection().signal(signal_of(descriptor));
  unconfirmed_.push_back(std::move(source));
  ++descriptors_;
  return true;
}

Landing PutReceiver::landing(std::uint32_t window, bool must_stage) {
  const auto region = must_stage ? nullptr : exposure().region(window, nic());
  return region ? Landing{region->remote()} : Landing{slot(0, 0_B).region->remote(), true};
}

/// A sender that has finished may close the line. If it left too soon, a wait's diagnosis says so.
std::optional<net::Signal> PutReceiver::next_descriptor() {
  try {
    if (!closed_) return connection().receive();
  } catch (const Failure&) {
    closed_ = true;
  }
  return std::nullopt;
}

bool PutReceiver::done(net::Ticket ticket) {
  try {
    return connection().done(ticket);
  } catch (const Failure&) {
    return true;
  }
}

PutReceiver::Arrival PutReceiver::land(const PutDescriptor& descriptor) {
  const std::uint64_t number = descriptors_++;
  if (descriptor.bytes == 0_B) return {descriptor};
  std::byte* target = exposure().address(descriptor.window, descriptor.offset, descriptor.bytes);
  if (descriptor.staged) {
    const net::Local piece = slot(number, descriptor.bytes);
    exposure().device().copy_now({target, piece.data(), piece.bytes});
    return {descriptor};
  }
  const auto region = exposure().region(descriptor.window, nic());
  return {descriptor, region,
          connection().flush({region.get(), descriptor.offset, descriptor.bytes})};
}

bool PutReceiver::advance(std::uint64_t& counter) {
  bool progressed = false;
  for (; const std::optional<net::Signal> words = next_descriptor(); progressed = true) {
    flushing_.push_back(land(descriptor_in(*words)));
  }
  for (; !flushing_.empty() && connection().done(flushing_.front().ticket); progressed = true) {
    confirming_.push_back(
        {.descriptor = flushing_.front().descriptor, .ticket = connection().signal({})});
    flushing_.pop_front();
  }
  // The ack leaves first, because this process may end as soon as its wait has.
  for (; !confirming_.empty() && done(confirming_.front().ticket); progressed = true) {
    if (confirming_.front().descriptor.signals) kernels::store_release(counter, counter + 1);
    confirming_.pop_front();
  }
  return progressed;
}

}  // namespace lockstep::runtime
