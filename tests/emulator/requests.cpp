#include "tests/emulator/requests.hpp"

#include <algorithm>
#include <utility>

namespace lockstep::emulator {

RegisterSet Requests::awaited_from_others(Request::Kind kind) const {
  RegisterSet set;
  const auto add_all = [&](const auto& requests) {
    for (const Request& request : requests) set |= request.writes;
  };
  if (kind != Request::Kind::load) add_all(vector_);
  if (kind != Request::Kind::lds) add_all(lds_);
  add_all(scalar_);
  return set;
}

void Requests::add(Request request) {
  awaited_ |= request.writes;
  switch (request.kind) {
    case Request::Kind::scalar: scalar_.push_back(std::move(request)); break;
    case Request::Kind::lds: lds_.push_back(std::move(request)); break;
    default: vector_.push_back(std::move(request));
  }
}

void Requests::perform(Request& request) {
  for (const std::uint64_t line : request.lines) unit_.land(request.id, line);
  request.lines.clear();
  if (request.late) std::exchange(request.late, nullptr)();
}

bool Requests::would_land_stores(std::size_t vmcnt) const {
  const auto kept = static_cast<std::ptrdiff_t>(std::min(vmcnt, vector_.size()));
  return std::any_of(vector_.begin(), vector_.end() - kept,
                     [](const Request& request) { return !request.lines.empty(); });
}

Requests::Answers Requests::wait(std::size_t vmcnt, std::size_t lgkmcnt) {
  Answers answers;
  for (; vector_.size() > vmcnt; vector_.pop_front()) {
    perform(vector_.front());
    answers.memory = std::max(answers.memory, vector_.front().answered);
  }
  for (; lds_.size() > lgkmcnt; lds_.pop_front()) {
    answers.lds = std::max(answers.lds, lds_.front().answered);
  }
  for (; lgkmcnt == 0 && !scalar_.empty(); scalar_.pop_back()) {
    answers.scalar = std::max(answers.scalar, scalar_.back().answered);
  }
  awaited_ = awaited_from_others(Request::Kind::scalar);
  return answers;
}

bool Requests::trickle(const std::function<std::uint32_t(std::uint32_t)>& draw,
                       std::uint32_t slowest) {
  bool some = false;
  for (Request& request : vector_) {
    if (request.lines.empty()) continue;
    some = true;
    if (draw(std::min(request.slowness, slowest)) != 0) continue;
    std::erase_if(request.lines, [&](std::uint64_t line) {
      const bool lands = draw(4) != 0;
      if (lands) unit_.land(request.id, line);
      return lands;
    });
  }
  return some;
}

}  // namespace lockstep::emulator
