// How a subcommand joins the program: its file defines one Command object.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tasks/task.hpp"

namespace lockstep::cli {

using tasks::Exit;

/// Does the work once the flags are parsed. It may also throw BadInput or Failure.
using Action = std::function<Exit()>;

struct Command {
  /// `declare` adds the subcommand's flags. `example` is a whole command line, for --help.
  Command(std::string_view command_name, std::string_view what_it_does,
          std::string_view example_line, std::function<Action(CLI::App&)> declare_flags)
      : name(command_name),
        summary(what_it_does),
        example(example_line),
        declare(std::move(declare_flags)) {
    all().push_back(this);
  }

  static std::vector<const Command*>& all() {
    static std::vector<const Command*> commands;
    return commands;
  }

  std::string_view name;
  std::string_view summary;
  std::string_view example;
  std::function<Action(CLI::App&)> declare;
};

}  // namespace lockstep::cli
