#include <algorithm>
#include <cstdio>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/command.hpp"

namespace lockstep::cli {
namespace {

Exit dispatch(int argc, char** argv) {
  CLI::App app("Collective communication for GPU clusters: run it, simulate it, tune it.",
               "lockstep");
  app.set_version_flag("--version", LOCKSTEP_VERSION);
  app.require_subcommand(0, 1);

  std::ranges::sort(Command::all(), {}, &Command::name);
  std::map<const CLI::App*, Action> actions;
  for (const Command* command : Command::all()) {
    CLI::App* flags = app.add_subcommand(std::string(command->name), std::string(command->summary));
    flags->footer(fmt::format("Example:\n  {}", command->example));
    actions[flags] = command->declare(*flags);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::fine : Exit::bad_input;
  }
  if (app.get_subcommands().empty()) throw BadInput("a subcommand is required\n{}", app.help());
  const Exit status = actions.at(app.get_subcommands().front())();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw Failure("cannot write to standard output");
  }
  return status;
}

int report(const std::exception& error, Exit status) {
  std::fprintf(stderr, "lockstep: %s\n", error.what());
  return static_cast<int>(status);
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  using lockstep::cli::Exit;
  lockstep::leave_errors_to_the_caller();
  try {
    return static_cast<int>(lockstep::cli::dispatch(argc, argv));
  } catch (const lockstep::BadInput& error) {
    return lockstep::cli::report(error, Exit::bad_input);
  } catch (const std::exception& error) {
    return lockstep::cli::report(error, Exit::finding);
  }
}
