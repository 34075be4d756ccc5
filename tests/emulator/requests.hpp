// A wave's memory instructions between their issue and the s_waitcnt that covers them.
//
// `vmcnt` counts vector memory instructions, stores included, which complete in order. `lgkmcnt`
// counts LDS instructions, which do too, and scalar loads, which do not. A flat one counts in both.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "tests/emulator/caches.hpp"
#include "tests/emulator/meter.hpp"

namespace lockstep::emulator {

struct Request {
  enum class Kind : std::uint8_t { load, store, write_back, invalidate, lds, scalar };

  Kind kind;
  RegisterSet writes;
  Moment answered;
  /// Of a store: its name at the compute unit, and its lines that may not have landed.
  std::uint64_t id = 0;
  std::vector<std::uint64_t> lines;
  std::uint32_t slowness = 1;  ///< lines land in about one turn of this many
  /// What is put off until the wait: a fence's work, or a late load's reading of these addresses.
  std::function<void()> late;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

class Requests {
 public:
  explicit Requests(ComputeUnit& unit) : unit_(unit) {}

  /// The registers that no instruction may use yet.
  const RegisterSet& awaited() const { return awaited_; }
  /// Those of them that a request of another kind, which may overtake, is to write.
  RegisterSet awaited_from_others(Request::Kind kind) const;

  void add(Request request);
  std::size_t vector_count() const { return vector_.size(); }

  /// When the last of those that completed was answered.
  struct Answers {
    Moment memory;
    Moment lds;
    Moment scalar;
  };
  bool would_land_stores(std::size_t vmcnt) const;
  Answers wait(std::size_t vmcnt, std::size_t lgkmcnt);

  /// Does now what has been put off for the requests that `is_due` picks.
  template <typename Predicate>
  void hurry(Predicate is_due) {
    for (Request& request : vector_) {
      if (is_due(request)) perform(request);
    }
  }

  /// Lands some lines, by chance: `draw(n)` is below n. Returns whether any were in flight.
  bool trickle(const std::function<std::uint32_t(std::uint32_t)>& draw, std::uint32_t slowest);

 private:
  void perform(Request& request);

  ComputeUnit& unit_;
  std::deque<Request> vector_;
  std::deque<Request> lds_;
  std::vector<Request> scalar_;
  RegisterSet awaited_;
};

}  // namespace lockstep::emulator
