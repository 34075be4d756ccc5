#include "api/tools/states.hpp"

namespace lockstep::api {

Argument::Argument(const std::string& text) : state_(std::make_shared<State>(State{{text}})) {
  if (text.find('\0') != std::string::npos)
    throw std::invalid_argument("an argument cannot hold a null character");
}

Argument::Argument(bool flag) : state_(std::make_shared<State>(State{{flag}})) {}
Argument::Argument(double number) : Argument(fmt::format("{}", number)) {}

Argument::Argument(const Machine& machine) : state_(std::make_shared<State>(State{{machine}})) {}
Argument::Argument(const Settings& settings) : state_(std::make_shared<State>(State{{settings}})) {}
Argument::Argument(const Table& table) : state_(std::make_shared<State>(State{{table}})) {}
Argument::Argument(const Dataset& dataset) : state_(std::make_shared<State>(State{{dataset}})) {}
Argument::Argument(const Workload& workload) : state_(std::make_shared<State>(State{{workload}})) {}

Argument::Argument(const std::vector<Argument>& list) {
  State joined;
  for (const Argument& part : list)
    joined.items.insert(joined.items.end(), part.state_->items.begin(), part.state_->items.end());
  state_ = std::make_shared<State>(std::move(joined));
}

Options::Options() : state_(std::make_shared<State>()) {}

Options::Options(std::initializer_list<std::pair<std::string, Argument>> options) : Options() {
  for (const auto& [name, value] : options) set(name, value);
}

Options& Options::set(const std::string& name, const Argument& value) {
  std::string flag = name;
  std::ranges::replace(flag, '_', '-');
  State changed = *state_;
  changed.arguments.insert_or_assign(flag, value);
  state_ = std::make_shared<State>(std::move(changed));
  return *this;
}

}  // namespace lockstep::api
