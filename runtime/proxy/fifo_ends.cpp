#include "runtime/proxy/fifo_ends.hpp"

#include <cstring>

#include "kernels/host_access.hpp"
#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

Note note_about(const FifoId& fifo, Note::Kind kind, std::uint64_t step) {
  return {.kind = kind, .protocol = fifo.protocol, .channel = fifo.channel, .step = step};
}

}  // namespace

net::Signal Note::signal() const {
  static_assert(sizeof(Note) <= sizeof(net::Signal));
  net::Signal signal{};
  std::memcpy(signal.data(), this, sizeof(Note));
  return signal;
}

Note Note::from(const net::Signal& signal) {
  Note note;
  std::memcpy(static_cast<void*>(&note), signal.data(), sizeof note);
  return note;
}

net::Local FifoMemory::slot(std::uint64_t step, Bytes bytes) const {
  return {slots.for_nic.region, slots.for_nic.offset + Bytes{for_kernel.slot_bytes} * slot_of(step),
          bytes};
}

std::optional<kernels::StepLabel> Outflow::published() const {
  return kernels::read_header(memory_.headers, traffic_.steps);
}

void Outflow::take(const kernels::StepLabel& label, ExpectedStep expected) {
  if (label.bytes != expected.bytes) {
    throw Failure(
        "the kernel of rank {} published {} bytes where its proxy expected {}, in step {} of {} "
        "channel {} to rank {}",
        id_.sender, label.bytes, expected.bytes, traffic_.steps, id_.protocol, id_.channel,
        id_.receiver);
  }
  traffic_ += {1, label.bytes, expected.loan.region ? label.bytes : 0_B};
  steps_.push_back({label, std::move(expected)});
}

void Outflow::hear(const Note& note) {
  if (note.kind == Note::Kind::credit) {
    credit_ = note.step;
  } else {
    invitations_.push_back(note);
  }
}

bool Outflow::advance(net::Connection& connection) {
  const std::uint64_t before = sent_ + head_;
  while (sent_ < traffic_.steps && has_room(sent_, credit_) &&
         send(steps_[sent_ - head_], connection)) {
    ++sent_;
  }
  while (head_ < sent_ && connection.done(steps_.front().ticket)) {
    steps_.pop_front();
    kernels::store_release(*memory_.head, ++head_);
  }
  return sent_ + head_ != before;
}

bool Outflow::send(Step& step, net::Connection& connection) {
  Note note = note_about(id_, Note::Kind::step, sent_);
  note.label = step.label;
  const Loan& loan = step.expected.loan;
  net::Local from =
      loan.region ? loan.stretch : memory_.slot(sent_, wire_bytes(frame_, step.label.bytes));
  net::Remote to = their_slots_ + Bytes{memory_.for_kernel.slot_bytes} * slot_of(sent_);
  if (step.expected.offloaded) {
    if (invitations_.empty()) return false;
    const Note invitation = invitations_.front();
    invitations_.pop_front();
    note.invited = true;
    to = invitation.place;
    // The ranks' calls differ. The header alone lets the receiver's kernel say how.
    if (invitation.step != sent_ || invitation.label.bytes != from.bytes) from.bytes = 0_B;
  }
  if (from.bytes > 0_B) connection.write(from, to);
  step.ticket = connection.signal(note.signal());
  return true;
}

void Inflow::expect(ExpectedStep expected) {
  const std::uint64_t step = expected_++;
  if (!expected.offloaded) return;
  if (step < arrived_) refuse_staged(step);
  invitations_.push_back({step, std::move(expected)});
}

void Inflow::hear(const Note& note, net::Connection& connection) {
  const bool invited = !invitations_.empty() && invitations_.front().step == arrived_;
  if (invited != note.invited) refuse_staged(arrived_);
  Arrival& arrival = arrivals_.emplace_back(Arrival{note.label});
  if (invited) {
    arrival.loan = std::move(invitations_.front().expected.loan);
    invitations_.pop_front();
    --invitations_sent_;
  }
  arrival.flush =
      connection.flush(invited ? arrival.loan.stretch : memory_.slot(arrived_, note.label.bytes));
  ++arrived_;
}

void Inflow::refuse_staged(std::uint64_t step) const {
  throw Misuse(
      "rank {} and rank {} disagree on whether step {} of channel {} is offloaded: all ranks or "
      "none must pass buffers that lie in windows",
      id_.sender, id_.receiver, step, id_.channel);
}

bool Inflow::advance(net::Connection& connection) {
  if (!sender_exists_) return false;
  const bool has_work = invitations_sent_ < invitations_.size() || !arrivals_.empty();
  for (; invitations_sent_ < invitations_.size(); ++invitations_sent_) {
    const auto& [step, expected] = invitations_[invitations_sent_];
    Note note = note_about(id_, Note::Kind::invitation, step);
    note.label.bytes = expected.bytes;
    note.place = expected.loan.region->remote() + expected.loan.stretch.offset;
    connection.signal(note.signal());
  }
  for (; !arrivals_.empty() && connection.done(arrivals_.front().flush); arrivals_.pop_front()) {
    kernels::write_header(memory_.headers, published_++, arrivals_.front().label);
  }
  return give_credit(connection) || has_work;
}

/// Half a FIFO at a time, which saves messages, but at once if the sender has used all that it had.
bool Inflow::give_credit(net::Connection& connection) {
  if (published_ == credited_) return false;
  const std::uint64_t head = kernels::load_acquire(*memory_.head);
  if (head - credited_ < (has_room(arrived_, credited_) ? kFifoSlots / 2 : 1)) return false;
  credited_ = head;
  connection.signal(note_about(id_, Note::Kind::credit, head).signal());
  return true;
}

}  // namespace lockstep::runtime
