// Runs one thread block's steps on symbolic values, checking each as it goes.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/error.hpp"
#include "model/plan/cursor.hpp"
#include "model/verify/accesses.hpp"
#include "model/verify/fifos.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep::verification {

/// What the thread blocks of a component share.
struct SharedState {
  std::span<const std::vector<Call>> groups;
  std::span<const Plan> plans;
  std::vector<Program> programs;
  Wiring wiring;
  Outputs outputs;
  SymbolicFifos fifos;
  Accesses accesses;
  const Wording& wording;
  std::uint64_t steps = 0;
};

class SymbolicThreadBlock {
 public:
  SymbolicThreadBlock(SharedState& shared, ThreadBlockId id);

  ThreadBlockId id() const { return id_; }
  Cursor& cursor() { return at_; }
  const Cursor& cursor() const { return at_; }

  /// The FIFO behind a port of the current instruction, or -1.
  int fifo_at(int port) const { return fifo_at_[at_.instruction().first_port + port]; }
  /// The port that keeps the next step from running.
  std::optional<int> blocked_port() const;

  /// Runs the next step of a plain loop, which must not be blocked. The cursor stays on it.
  void run_step();
  /// Call when the thread block is done.
  void check_peers_released() const;

  /// "rank 3, thread block 0, instruction 2, ..."
  std::string where() const;
  /// Likewise for an instruction that it has run.
  std::string name_of(const Instruction& instruction) const;

  int call() const { return plan_->calls[at_.loop().call]; }
  Phase phase_of(const Piece& piece) const;
  /// Takes a step from the port's FIFO, and checks that it is the one expected.
  const SymbolicStep& receive(int port, const Piece& piece);

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    throw Failure("{}: {}", where(), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  BufferAccess access_from(Bytes offset) const;
  bool opens_window() const { return at_.position() == at_.loop().begin; }
  bool orders_buffers() const;

  Value take(int port, const Piece& piece);
  void give(int port, const Piece& piece, const Value& value);
  void write(Rank owner, const Piece& piece, const Value& value);
  void touch(Rank owner);

  SharedState* shared_;
  ThreadBlockId id_;
  const Plan* plan_;
  const int* fifo_at_;
  Cursor at_;
  /// A peer's buffers may be touched only while that peer is inside the call. These hold pairs of a
  /// call and a peer: those known to have entered it, and those whose buffers have been touched and
  /// that are yet to be told that they may leave.
  std::set<std::pair<int, Rank>> entered_;
  std::set<std::pair<int, Rank>> held_;
};

}  // namespace lockstep::verification
