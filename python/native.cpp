// lockstep._native: the C++ API's handles, and a task at work. All that can be written in Python
// is, since this file is slow to compile. lockstep/_native.pyi gives its types.
#include <pybind11/pybind11.h>

#include <lockstep/lockstep.hpp>

namespace py = pybind11;
namespace api = lockstep::api;

namespace {

/// Users' files and names need not be UTF-8, so text travels as os.fsencode and os.fsdecode have
/// it.
py::object python_text(const std::string& text) {
  return py::reinterpret_steal<py::object>(
      PyUnicode_DecodeFSDefaultAndSize(text.data(), static_cast<Py_ssize_t>(text.size())));
}

std::string native_text(py::handle text_or_path) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(text_or_path.ptr(), static_cast<void*>(&encoded)) == 0)
    throw py::error_already_set();
  return py::reinterpret_steal<py::bytes>(encoded);
}

py::list python_texts(const std::vector<std::string>& texts) {
  py::list list;
  for (const std::string& text : texts) list.append(python_text(text));
  return list;
}

/// Calls `work` without the GIL. At exit, Python ends a daemon thread as it takes the GIL back, by
/// unwinding it; in gil_scoped_release's destructor, that would abort the process.
template <typename Work>
auto without_gil(const Work& work) {
  PyThreadState* const thread = PyEval_SaveThread();
  std::optional<decltype(work())> value;
  std::exception_ptr error;
  try {
    value = work();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(thread);
  if (error) std::rethrow_exception(error);
  return *std::move(value);
}

api::Argument argument_of(py::handle value) {
  if (py::isinstance<py::bool_>(value)) return value.cast<bool>();
  if (py::isinstance<api::Machine>(value)) return value.cast<api::Machine>();
  if (py::isinstance<api::Table>(value)) return value.cast<api::Table>();
  if (py::isinstance<api::Dataset>(value)) return value.cast<api::Dataset>();
  if (py::isinstance<api::Workload>(value)) return value.cast<api::Workload>();
  if (py::isinstance<py::dict>(value)) {
    std::map<std::string, std::string> variables;
    for (const auto& [name, text] : value.cast<py::dict>())
      variables[native_text(name)] = native_text(text);
    return api::Settings(variables);
  }
  if (!py::isinstance<py::list>(value)) return native_text(value);
  std::vector<api::Argument> list;
  for (const py::handle item : value) list.push_back(argument_of(item));
  return list;
}

py::list python_cells(const api::Record& record) {
  py::list list;
  for (const api::Cell& cell : record.cells()) {
    if (const auto* whole = std::get_if<std::int64_t>(&cell)) {
      list.append(py::int_(*whole));
    } else if (const auto* real = std::get_if<double>(&cell)) {
      list.append(py::float_(*real));
    } else {
      const auto* text = std::get_if<std::string>(&cell);
      list.append(text != nullptr ? python_text(*text) : py::none());
    }
  }
  return list;
}

py::tuple python_record(const api::Record& record) {
  return py::make_tuple(python_texts(record.columns()), python_cells(record));
}

void add_plan(py::dict& parts, const api::Plan& plan) {
  py::list ports;
  for (const api::Record& port : plan.ports()) ports.append(python_record(port));
  parts["ports"] = ports;
  py::list peers;
  for (const int peer : plan.peers()) peers.append(peer);
  parts["peers"] = peers;
  parts["listing"] = python_text(plan.listing());
}

py::dict python_result(const api::Result& result) {
  py::dict parts;
  parts["columns"] = python_texts(result.columns());
  py::list rows;
  for (const api::Record& row : result.rows()) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    rows.append(python_cells(row));
  }
  parts["rows"] = rows;
  if (const auto answer = result.answer()) parts["answer"] = python_record(*answer);
  parts["remarks"] = python_texts(result.remarks());
  parts["warnings"] = python_texts(result.warnings());
  parts["report"] = python_text(result.report());
  if (const auto plan = api::Plan::of(result)) add_plan(parts, *plan);
  if (const auto machine = result.machine()) parts["machine"] = *machine;
  if (const auto table = result.table()) parts["table"] = *table;
  if (const auto dataset = result.dataset()) parts["dataset"] = *dataset;
  if (const auto workload = result.workload()) parts["workload"] = *workload;
  return parts;
}

/// What the four kinds of input have in common. They are pickled as their text.
template <typename Input>
py::class_<Input> bind_input(py::module_& module, const char* name, const char* what,
                             const char* files) {
  const auto read = [](Input (*reader)(const std::string&)) {
    return [reader](const py::object& source) {
      return without_gil([reader, text = native_text(source)] { return reader(text); });
    };
  };
  const auto text = [](const Input& input) {
    return python_text(without_gil([&] { return input.text(); }));
  };
  const auto save = [](const Input& input, const py::object& path) {
    without_gil([&input, file = native_text(path)] { return input.save(file), true; });
  };
  // Python's own way for pickle's protocols 0 and 1 makes pybind11 abort the process.
  const auto reduce = [](const py::object& self) {
    return py::make_tuple(py::module_::import("copyreg").attr("__newobj__"),
                          py::make_tuple(py::type::of(self)), self.attr("text")());
  };
  return py::class_<Input>(module, name, what)
      .def_static("load", read(&Input::load), py::arg("path"), files)
      .def_static("parse", read(&Input::parse), py::arg("text"), "Reads what text() gives.")
      .def("text", text, "What a file of it holds.")
      .def("save", save, py::arg("path"), "Writes it to a file, atomically.")
      .def(py::pickle(text, read(&Input::parse)))
      .def("__reduce__", reduce);
}

void bind_inputs(py::module_& module) {
  bind_input<api::Machine>(module, "Machine", "A node, its network, and how fast they are.",
                           "Reads a preset, a machine file, or an RCCL/NCCL topology file.")
      .def_static(
          "presets", [] { return python_texts(api::Machine::presets()); }, "The presets' names.")
      .def_property_readonly(
          "name", [](const api::Machine& machine) { return python_text(machine.name()); },
          "What results call it.")
      .def_property_readonly("gpus", &api::Machine::gpus, "The GPUs in a node.")
      .def("__repr__", [](const api::Machine& machine) {
        return python_text("<Machine " + machine.name() + '>');
      });
  bind_input<api::Table>(module, "Table",
                         "A threshold table. Saved as .csv, it is in RCCL's and NCCL's format.",
                         "Reads Lockstep's TOML or the tuner CSV; 'rccl' gives RCCL's own rules.");
  bind_input<api::Dataset>(module, "Dataset", "Timings of collectives and copies.",
                           "Reads a benchmark's log, a dataset, a manifest, or a job's traces.")
      .def("__len__", &api::Dataset::size)
      .def("__repr__", [](const api::Dataset& dataset) {
        return python_text("<Dataset of " + std::to_string(dataset.size()) + " timings>");
      });
  bind_input<api::Workload>(module, "Workload", "The calls and computation of a step.",
                            "Reads a workload file or a call dump.")
      .def_property_readonly("ranks", &api::Workload::ranks,
                             "The ranks that it needs, or 0 if it suits any number.");
}

void bind_run(py::module_& module) {
  const auto start = [](const std::string& task, const py::list& operands, const py::dict& given) {
    api::Options options;
    for (const auto& [name, value] : given) options.set(native_text(name), argument_of(value));
    return api::Run(task, argument_of(operands), options);
  };
  const auto wait = [](const api::Run& run, int milliseconds) {
    return without_gil([&] { return run.wait_for(std::chrono::milliseconds(milliseconds)); });
  };
  const auto progress = [](const api::Run& run) {
    const auto [stage, fraction] = run.progress();
    return py::make_tuple(python_text(stage), fraction ? py::cast(*fraction) : py::none());
  };
  const auto result = [](const api::Run& run) {
    return python_result(without_gil([&] { return run.result(); }));
  };
  py::class_<api::Run>(module, "Run", "A task at work on a thread of its own.")
      .def(py::init(start), py::arg("task"), py::arg("operands"), py::arg("options"))
      .def("wait", wait, py::arg("milliseconds"), "Whether the task has ended.")
      .def("progress", progress, "The stage, and how far it has got if it can tell.")
      .def("cancel", &api::Run::cancel, "Asks the task to stop.")
      .def("result", result, "Waits for the end, and raises what the task raised.");
}

void translate_error(std::exception_ptr error) {
  try {
    std::rethrow_exception(std::move(error));
  } catch (const std::invalid_argument& mistake) {
    PyErr_SetObject(PyExc_ValueError, python_text(mistake.what()).ptr());
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.doc() = "The compiled part of lockstep.";
  py::register_local_exception_translator(translate_error);
  bind_inputs(module);
  bind_run(module);
  module.def(
      "from_environment",
      [] {
        py::dict variables;
        for (const auto& [name, text] : api::Settings::from_environment().variables())
          variables[python_text(name)] = python_text(text);
        return variables;
      },
      "The NCCL_, RCCL_ and LOCKSTEP_ variables of the environment and the configuration files.");
}
