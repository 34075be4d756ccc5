#include "runtime/bootstrap/route.hpp"

#include <algorithm>
#include <asio/error.hpp>
#include <utility>

namespace lockstep::runtime {
namespace {

/// As opposed to an error that says the peer has gone.
bool is_path_error(std::error_code error) {
  constexpr std::array kErrors{ETIMEDOUT, EHOSTUNREACH, ENETUNREACH,
                               ENETDOWN,  EHOSTDOWN,    EADDRNOTAVAIL};
  return error.category() == asio::system_category() &&
         std::ranges::count(kErrors, error.value()) > 0;
}

}  // namespace

ControlRoute::ControlRoute(std::vector<Address> addresses, std::size_t first)
    : addresses_(std::move(addresses)), current_(first % addresses_.size()) {
  if (has_spares()) session_ = random_secret()[0];
}

std::uint64_t ControlRoute::add(Open question) {
  open_.emplace(++serial_, std::move(question));
  return serial_;
}

bool ControlRoute::answer(std::uint64_t serial, Answer given) {
  auto question = open_.extract(serial);
  if (!question) return false;
  was_reset_ = false;
  question.mapped().reply(std::move(given));
  return true;
}

void ControlRoute::give_up(std::error_code error) {
  for (auto& [serial, question] : std::exchange(open_, {}))
    question.reply({Answer::Kind::gone, error.message()});
}

/// A reset may only mean that the peer's end timed out while the path was down, so it is given one
/// more call, which a peer that has gone refuses.
bool ControlRoute::reroute(std::error_code error) {
  const bool is_reset = error == asio::error::connection_reset || error == asio::error::broken_pipe;
  const bool may_be_there = is_path_error(error) || (is_reset && !std::exchange(was_reset_, true));
  if (!has_spares() || !may_be_there) {
    give_up(error);
    return false;
  }
  if (!is_reset) current_ = (current_ + 1) % addresses_.size();
  bool dials = false;
  for (auto at = open_.begin(); at != open_.end();) {
    Open& question = at->second;
    const bool all_failed = ++question.failures > addresses_.size();
    dials |= !all_failed || question.deadline > Clock::now();
    const bool is_over = all_failed && !question.deadline;
    if (is_over) question.reply({Answer::Kind::silent, error.message()});
    at = is_over ? open_.erase(at) : std::next(at);
  }
  return dials;
}

bool ControlSession::admit(const RouteStamp& stamp, std::uint64_t serial) {
  dial_ = stamp.dial;
  answers_.erase(answers_.begin(), answers_.lower_bound(stamp.oldest));
  return answers_.try_emplace(serial).second;
}

void ControlSession::keep(std::uint64_t serial, const Answer& given) {
  if (answers_.contains(serial)) answers_[serial] = given;
}

}  // namespace lockstep::runtime
