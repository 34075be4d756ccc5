#include "backend/cpu/fibers.hpp"

#include <array>
#include <boost/context/fiber.hpp>
#include <cstddef>
#include <utility>

namespace lockstep::backend {
namespace {

namespace context = boost::context;

/// Far more than the kernel needs, for the sake of signal handlers. Unused pages cost nothing.
using FiberStack = std::array<std::byte, std::size_t{192} << 10U>;

/// Boost's stack allocator, for a stack that outlives the fiber.
struct KeptStack {
  FiberStack* stack;

  context::stack_context allocate() const {
    return {.size = stack->size(), .sp = stack->data() + stack->size()};
  }
  static void deallocate(context::stack_context&) {}
};

}  // namespace

struct Fibers::Fiber {
  FiberStack stack;
  /// The side that is not running: the fiber while it is suspended, and whoever resumed it while it
  /// runs. Empty once the fiber has ended.
  context::fiber other;

  void switch_sides() { other = std::move(other).resume(); }
};

Fibers::Fibers() = default;
Fibers::~Fibers() = default;

void Fibers::start(int count, std::function<void(int)> body) {
  body_ = std::move(body);
  while (std::ssize(fibers_) < count) fibers_.push_back(std::make_unique_for_overwrite<Fiber>());
  for (live_ = 0; live_ < count; ++live_) {
    Fiber& fiber = *fibers_[live_];
    fiber.other = {std::allocator_arg, KeptStack{&fiber.stack},
                   [this, &fiber, index = live_](context::fiber&& resumer) {
                     fiber.other = std::move(resumer);
                     body_(index);
                     return std::move(fiber.other);
                   }};
  }
}

bool Fibers::resume(int position) {
  running_ = fibers_[position].get();
  running_->switch_sides();
  if (running_->other) return true;
  std::swap(fibers_[position], fibers_[--live_]);
  return false;
}

void Fibers::suspend() { running_->switch_sides(); }

}  // namespace lockstep::backend
