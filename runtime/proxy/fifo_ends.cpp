#include "runtime/proxy/fifo_ends.hpp"

#include <cstring>

#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

Note note_about(const FlowId& flow, Note::Kind kind, std::uint64_t step) {
  return {.kind = kind,
          .protocol = flow.fifo.protocol,
          .channel = flow.fifo.channel,
          .narrowing = flow.narrowing,
          .step = step};
}

}  // namespace

net::Signal Note::signal() const {
  static_assert(sizeof(Note) < sizeof(net::Signal), "the last word is the bond's");
  net::Signal signal{};
  std::memcpy(signal.data(), this, sizeof(Note));
  return signal;
}

Note Note::from(const net::Signal& signal) {
  Note note;
  std::memcpy(static_cast<void*>(&note), signal.data(), sizeof note);
  return note;
}

void Outflow::take(StagingFifo& staging, const kernels::StepLabel& label, ExpectedStep expected) {
  if (label.bytes != expected.bytes) {
    throw Failure(
        "the kernel of rank {} published {} bytes where its proxy expected {}, in step {} of {} "
        "channel {} to rank {}",
        id_.fifo.sender, label.bytes, expected.bytes, traffic_.steps, id_.fifo.protocol,
        id_.fifo.channel, id_.fifo.receiver);
  }
  traffic_ += {1, label.bytes, expected.loan.region ? label.bytes : 0_B};
  steps_.push_back({label, std::move(expected), staging.take_step()});
}

void Outflow::hear(const Note& note) {
  if (note.kind == Note::Kind::credit) {
    credit_ = note.step;
  } else {
    invitations_.push_back(note);
  }
}

bool Outflow::advance(net::Connection& connection) {
  const std::uint64_t before = sent_ + done_;
  while (sent_ < traffic_.steps && send(steps_[sent_ - done_], connection)) ++sent_;
  for (; done_ < sent_ && connection.done(steps_.front().ticket); ++done_) {
    steps_.front().staged.release();
    steps_.pop_front();
  }
  return sent_ + done_ != before;
}

/// False if the receiver has no room for it yet.
bool Outflow::send(Step& step, net::Connection& connection) {
  const net::Remote slots = their_slots_.value_or(net::Remote{});
  const bool by_credit = slots.address != 0;
  if (by_credit && !has_room(sent_, credit_)) return false;
  Note note = note_about(id_, Note::Kind::step, sent_);
  note.label = step.label;
  const Loan& loan = step.expected.loan;
  net::Local from =
      loan.region ? loan.stretch : step.staged.slot(wire_bytes(frame_, step.label.bytes));
  net::Remote to = slots + slot_ * slot_of(sent_);
  if (step.expected.offloaded || !by_credit) {
    if (invitations_.empty()) return false;
    const Note invitation = invitations_.front();
    invitations_.pop_front();
    note.invited = true;
    to = invitation.place;
    // The ranks' calls differ. The header alone lets the receiver's kernel say how.
    if (invitation.step != sent_ || invitation.label.bytes != step.label.bytes) from.bytes = 0_B;
  }
  if (from.bytes > 0_B) connection.write(from, to);
  // A credit would bring the ack. But the kernel is waiting for a user's buffer, an invited step
  // gets no credit, and two kernels that have run out of slots may be unable to consume anything.
  const bool urgent = loan.region || !by_credit || sent_ - done_ >= kFifoSlots * 3 / 4;
  step.ticket =
      urgent ? connection.signal_urgently(note.signal()) : connection.signal(note.signal());
  return true;
}

net::Remote Inflow::slots() const {
  if (own_ == nullptr) return {};
  const net::Local& slots = own_->memory().slots.for_nic;
  return slots.region->remote() + slots.offset;
}

void Inflow::expect(StagingFifo& staging, ExpectedStep expected) {
  const std::uint64_t step = expected_++;
  const StagingFifo::Step staged = staging.take_step();
  if (own_ != nullptr && !expected.offloaded) return;
  if (step < arrived_) refuse_staged(step);
  invitations_.push_back({step, std::move(expected), staged});
}

void Inflow::hear(const Note& note, net::Connection& connection) {
  const bool invited = !invitations_.empty() && invitations_.front().step == arrived_;
  if (invited != note.invited) refuse_staged(arrived_);
  if (invited) {
    Invitation& invitation = invitations_.front();
    const net::Ticket flush = connection.flush(invitation.place());
    arrivals_.push_back(
        {note.label, invitation.staged, std::move(invitation.expected.loan), flush});
    invitations_.pop_front();
    --invitations_sent_;
  } else {
    const StagingFifo::Step staged{own_, arrived_};
    arrivals_.push_back({note.label, staged, {}, connection.flush(staged.slot(note.label.bytes))});
  }
  ++arrived_;
}

void Inflow::refuse_staged(std::uint64_t step) const {
  throw Misuse(
      "rank {} and rank {} disagree on whether step {} of channel {} is offloaded: all ranks or "
      "none must pass buffers that lie in windows",
      id_.fifo.sender, id_.fifo.receiver, step, id_.fifo.channel);
}

bool Inflow::advance(net::Connection& connection) {
  if (!sender_exists_) return false;
  const bool has_work = invite(connection) || !arrivals_.empty();
  for (; !arrivals_.empty() && connection.done(arrivals_.front().flush); arrivals_.pop_front()) {
    arrivals_.front().staged.publish(arrivals_.front().label);
    ++published_;
  }
  return give_credit(connection) || has_work;
}

/// An offloaded step needs a slot only for its header, and credit sees to that.
bool Inflow::invite(net::Connection& connection) {
  const std::size_t before = invitations_sent_;
  for (; invitations_sent_ < invitations_.size(); ++invitations_sent_) {
    const Invitation& invitation = invitations_[invitations_sent_];
    if (own_ == nullptr && !invitation.staged.slot_is_free()) break;
    const net::Local place = invitation.place();
    Note note = note_about(id_, Note::Kind::invitation, invitation.step);
    note.label.bytes = invitation.expected.bytes;
    note.place = place.region->remote() + place.offset;
    connection.signal(note.signal());
  }
  return invitations_sent_ != before;
}

/// Half a FIFO at a time, which saves messages, but at once if the sender has used all that it had.
bool Inflow::give_credit(net::Connection& connection) {
  if (own_ == nullptr || published_ == credited_) return false;
  const std::uint64_t head = own_->consumed();
  if (head - credited_ < (has_room(arrived_, credited_) ? kFifoSlots / 2 : 1)) return false;
  credited_ = head;
  connection.signal(note_about(id_, Note::Kind::credit, head).signal());
  return true;
}

}  // namespace lockstep::runtime
