// The options of a task, which are the flags of its subcommand.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <lockstep/inputs.hpp>
#include <string_view>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace lockstep::api {

/// What follows a flag: text, a number, a handle in place of a path, or a list of those. A flag
/// that takes nothing is given `true`.
class Argument {
 public:
  Argument(const std::string& text);
  Argument(const char* text) : Argument(std::string(text)) {}
  Argument(std::string_view text) : Argument(std::string(text)) {}
  Argument(const std::filesystem::path& path) : Argument(path.string()) {}
  Argument(bool flag);
  Argument(double number);
  template <typename Whole, typename = std::enable_if_t<std::is_integral_v<Whole>>>
  Argument(Whole number) : Argument(std::to_string(number)) {}

  Argument(const Machine& machine);
  Argument(const Settings& settings);
  Argument(const Table& table);
  Argument(const Dataset& dataset);
  Argument(const Workload& workload);

  Argument(const std::vector<Argument>& list);
  Argument(std::initializer_list<Argument> list) : Argument(std::vector<Argument>(list)) {}
  template <typename Item>
  Argument(const std::vector<Item>& list)
      : Argument(std::vector<Argument>(list.begin(), list.end())) {}

 private:
  friend Access;
  struct State;
  std::shared_ptr<const State> state_;
};

/// Arguments by the flag's long name, without its dashes: {{"algo", "ring"}, {"ranks_per_node",
/// 4}}. `lockstep TASK --help` lists them, and the task checks them when it runs. There are two
/// more:
///
///   settings   a Settings
///   report     besides a path, `true` to have the page in the result alone
///
/// One thread may change an Options only while no other uses that same object. Copies are separate.
class Options {
 public:
  Options();
  Options(std::initializer_list<std::pair<std::string, Argument>> options);

  /// Replaces what the option had. An empty list unsets it, and so does `false` for a switch.
  Options& set(const std::string& name, const Argument& value);

 private:
  friend Access;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace lockstep::api
#pragma GCC visibility pop
