#include "api/tools/request.hpp"

#include "tasks/task.hpp"

namespace lockstep {
namespace {

using api::Access;

/// The files that its rows come from.
std::string file_names(const tuner::Dataset& dataset) {
  std::set<const std::string*> paths;
  for (const tuner::Measurement& row : dataset.rows) paths.insert(row.source.file.get());
  for (const tuner::TimedTransfer& row : dataset.transfers) paths.insert(row.source.file.get());
  std::set<std::string> names;
  for (const std::string* path : paths) {
    if (path != nullptr) names.insert(std::filesystem::path(*path).filename());
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

class Request {
 public:
  Request(const tasks::Task& task, tasks::Session& session)
      : task_(task), session_(session), work_(task.declare(app_)) {
    app_.set_help_flag();
    CLI::Option* format = app_.get_option("--format");
    format->add_result("csv");
    format->run_callback();
    app_.remove_option(format);
  }

  void set_operands(std::span<const api::Item> items) {
    if (items.empty()) return;
    const std::vector<CLI::Option*> places =
        app_.get_options([](const CLI::Option* option) { return option->get_positional(); });
    if (places.empty()) throw BadInput("{} takes only options", task_.name);
    give(*places.front(), items);
  }

  void set(const std::string& name, std::span<const api::Item> items) {
    if (name == "settings") return use_settings(items);
    CLI::Option& option = option_named(name);
    const bool* flag = items.size() == 1 ? std::get_if<bool>(&items[0]) : nullptr;
    if (items.empty()) return;
    if (option.get_items_expected_max() == 0) {
      if (flag == nullptr) throw BadInput("--{} is true or false", name);
      if (*flag) option.add_result(option.get_flag_value(name, ""));
    } else if (name == "report" && flag != nullptr) {
      session_.given.wants_report = *flag;
    } else {
      give(option, items);
    }
  }

  void run() {
    app_.parse(std::vector<std::string>());
    work_(session_);
  }

 private:
  CLI::Option& option_named(const std::string& name) {
    if (CLI::Option* option = app_.get_option_no_throw("--" + name)) return *option;
    std::vector<std::string> known{"settings"};
    for (const CLI::Option* option : app_.get_options()) {
      known.insert(known.end(), option->get_lnames().begin(), option->get_lnames().end());
    }
    std::erase(known, "jobs");  // only the program starts processes
    std::ranges::sort(known);
    throw BadInput("{} has no option '{}': it has {}", task_.name, name, fmt::join(known, " "));
  }

  void use_settings(std::span<const api::Item> items) {
    for (const api::Item& item : items) {
      const auto* settings = std::get_if<api::Settings>(&item);
      if (settings == nullptr || items.size() > 1) throw BadInput("settings takes one Settings");
      session_.given.variables = Access::state(*settings).variables;
      session_.given.skipped = Access::state(*settings).skipped;
    }
  }

  /// An option that takes one value, such as --algo, takes a list with commas.
  void give(CLI::Option& option, std::span<const api::Item> items) {
    std::vector<std::string> values;
    for (const api::Item& item : items) values.push_back(value_of(option.get_name(), item));
    if (option.get_items_expected_max() == 1 && items.size() > 1) {
      const auto is_text = [](const api::Item& item) {
        return std::holds_alternative<std::string>(item);
      };
      if (!std::ranges::all_of(items, is_text))
        throw BadInput("{} takes one value, not {}", option.get_name(), items.size());
      values = {fmt::format("{}", fmt::join(values, ","))};
    }
    option.add_result(values);
  }

  std::string value_of(const std::string& option, const api::Item& item) {
    if (const auto* text = std::get_if<std::string>(&item)) return *text;
    const auto named = [&](auto& inputs, const auto& handle, const std::string& last_part = "") {
      std::string name = fmt::format("<handle {}>{}", ++handles_, last_part);
      inputs.add(name, Access::state(handle).value);
      return name;
    };
    tasks::Given& given = session_.given;
    if (const auto* machine = std::get_if<api::Machine>(&item);
        machine != nullptr && (option == "--machine" || option == "--traced-on"))
      return named(given.machines, *machine);
    if (const auto* table = std::get_if<api::Table>(&item); table != nullptr && option == "--table")
      return named(given.tables, *table);
    if (const auto* workload = std::get_if<api::Workload>(&item);
        workload != nullptr && option == "WORKLOAD")
      return named(given.workloads, *workload);
    // A calibrated machine says what it was fitted to, by the last part of each name.
    if (const auto* dataset = std::get_if<api::Dataset>(&item);
        dataset != nullptr && (option == "DATA" || option == "FILE" || option == "--measured"))
      return named(given.datasets, *dataset, '/' + file_names(*Access::state(*dataset).value));
    constexpr std::array kKinds{"text",    "true or false", "a Machine", "a Settings",
                                "a Table", "a Dataset",     "a Workload"};
    static_assert(kKinds.size() == std::variant_size_v<api::Item>);
    throw BadInput("{} cannot be {}", option, kKinds[item.index()]);
  }

  const tasks::Task& task_;
  tasks::Session& session_;
  CLI::App app_;
  tasks::Work work_;
  int handles_ = 0;
};

}  // namespace

void run_request(tasks::Session& session, const std::string& task, const api::Argument& operands,
                 const api::Options& options) {
  try {
    Request request(tasks::task_named(task), session);
    request.set_operands(Access::state(operands).items);
    for (const auto& [name, argument] : Access::state(options).arguments)
      request.set(name, Access::state(argument).items);
    request.run();
  } catch (const CLI::ParseError& error) {
    throw BadInput("{}", error.what());
  }
}

}  // namespace lockstep
