#include "tasks/simulating/step_options.hpp"

#include "model/workload/statement.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

using training::Layout;
using training::SearchSpace;
using training::Transformer;

constexpr const char* kModelFlags = "Model";
constexpr const char* kLayoutFlags = "Layout";

template <Spelled Enum>
CLI::Option* add_layout_choice(CLI::App& app, const std::string& flag, Enum& value,
                               std::string_view what) {
  return app.add_option_function<std::string>(
      flag, [&value](const std::string& name) { value = parse<Enum>(name); },
      fmt::format("{}: {} (default {})", what, fmt::join(Spelling<Enum>::names, " "), value));
}

/// Makes giving the flag take its choice out of a search.
CLI::Option* fixing(bool& is_free, CLI::Option* option) {
  return option->each([&is_free](const std::string&) { is_free = false; });
}

CLI::Option* add_pass_times(CLI::App& app, const std::string& flag, std::vector<Time>& times,
                            const std::string& help) {
  const auto read = [&times](const std::string& list) {
    for (const std::string_view time : split_list(list, ',')) times.push_back(parse_duration(time));
  };
  return app.add_option_function<std::string>(flag, read, help)->type_name("TIMES");
}

}  // namespace

void StepOptions::add_step_flags(CLI::App& app) {
  add_replay_flags(app);
  app.remove_option(app.get_option("--layout"));
  app.add_option("--gpus", gpu_counts, "GPUs in the job, in place of --nodes. A list makes a sweep")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, kMaxRanks))
      ->excludes("--nodes");
  app.add_option("--memory-gib", memory_gib, "A GPU's memory, in place of the machine file's")
      ->check(CLI::Range(1.0, 1e6));
  add_model_flags(app);
  add_layout_flags(app);
  add_mode_flags(app);
}

void StepOptions::add_model_flags(CLI::App& app) {
  app.add_option("--model", model_name,
                 fmt::format("A Hugging Face config.json, or a preset: {}",
                             fmt::join(training::model_names(), " ")))
      ->group(kModelFlags);
  for (const auto& [flag, field, help] :
       std::initializer_list<std::tuple<const char*, int Transformer::*, const char*>>{
           {"--layers", &Transformer::layers,
            "Layers. This flag and the next give a model or change one"},
           {"--hidden", &Transformer::hidden, "Width of the residual stream"},
           {"--ffn", &Transformer::ffn, "Width of the MLP (default 4 x hidden)"},
           {"--heads", &Transformer::heads, "Attention heads"},
           {"--kv-heads", &Transformer::kv_heads, "Key-value heads (default all)"},
           {"--vocab", &Transformer::vocab, "Size of the vocabulary"},
           {"--experts", &Transformer::experts, "Routed experts in a layer"},
           {"--top-k", &Transformer::top_k, "Experts for each token"}}) {
    const auto take = [this, member = field](int value) {
      model_changes.emplace_back([=](Transformer& changed) { changed.*member = value; });
    };
    app.add_option_function<int>(flag, take, help)
        ->check(CLI::Range(0, training::kMaxWidth))
        ->group(kModelFlags);
  }
  const auto gate = [this] {
    model_changes.emplace_back([](Transformer& changed) { changed.gated_mlp = true; });
  };
  app.add_flag_callback("--gated-mlp", gate, "The MLP has three matrices, as with SwiGLU")
      ->group(kModelFlags);
}

void StepOptions::add_layout_flags(CLI::App& app) {
  const auto count = [&](const char* flag, auto& value, const char* help) {
    return app.add_option(flag, value, help)->check(CLI::Range(1, training::kMaxWidth));
  };
  for (CLI::Option* option : {
           count("--seq", layout.seq, "Tokens in a sequence (default: the preset's)"),
           count("--global-batch", layout.global_batch, "Sequences in a step"),
           count("--micro-batches", micro_batches,
                 "In place of that, micro-batches on each pipeline (default pp)")
               ->excludes("--global-batch"),
           fixing(space.micro_batch,
                  count("--micro-batch", layout.micro_batch, "Sequences in a micro-batch")),
           fixing(space.tp, count("--tp", layout.tp, "Tensor-parallel size")),
           fixing(space.cp, count("--cp", layout.cp, "Context-parallel size")),
           fixing(space.pp, count("--pp", layout.pp, "Pipeline stages")),
           fixing(space.vpp,
                  count("--vpp", layout.vpp, "Chunks on each stage; over 1 interleaves them")),
           fixing(space.ep, count("--ep", layout.ep, "Expert-parallel size")),
           fixing(space.sharding, add_layout_choice(app, "--sharding", layout.sharding,
                                                    "ZeRO 0 to 3; full is FSDP")),
           fixing(space.recompute,
                  add_layout_choice(app, "--recompute", layout.recompute, "Recomputation")),
           add_layout_choice(app, "--precision", layout.precision,
                             "Of the layers' matrix products"),
           app.add_flag("!--no-overlap", layout.overlap, "No call runs beside computation"),
           app.add_flag("!--no-seq-parallel", layout.seq_parallel,
                        "Tensor parallelism without sequence parallelism"),
           app.add_flag("--fp32-gradients", layout.fp32_gradients,
                        "Keep and reduce gradients in 32 bits"),
           app.add_option("--expert-skew", layout.expert_skew,
                          "Tokens of the busiest expert-parallel rank, over the mean"),
       }) {
    option->group(kLayoutFlags);
  }
}

void StepOptions::add_mode_flags(CLI::App& app) {
  app.add_flag("--search", search,
               "Rank the layouts that fit in memory, varying what no flag gives")
      ->needs("--global-batch");
  app.add_option("--top", top, "Layouts that a search lists")
      ->check(CLI::Range(1, 1000))
      ->needs("--search");
  CLI::Option* forward = add_pass_times(
      app, "--forward", passes.forward,
      "In place of a model, a forward pass's time, such as 58ms, or one for each stage or chunk");
  add_pass_times(app, "--backward", passes.backward, "Likewise a backward pass's")->needs(forward);
  forward->needs("--backward")->excludes("--search");
  app.add_option_function<std::string>(
         "--message-bytes", [this](const std::string& size) { passes.message = parse_bytes(size); },
         "With those, what a rank sends to the next stage (default 0)")
      ->type_name("SIZE")
      ->needs(forward);
  CLI::Option* listed = app.add_option("--runs", runs, "Predict each run of a CSV file")
                            ->type_name("FILE")
                            ->excludes("--search", "--forward", "--gpus", "--nodes");
  for (CLI::Option* option : app.get_options()) {
    if (option->get_group() == kModelFlags) forward->excludes(option);
    if (option->get_group() == kModelFlags || option->get_group() == kLayoutFlags)
      listed->excludes(option);
  }
  app.add_option("--fit", fit, "First fit the machine's compute figures to the runs of a CSV file")
      ->type_name("FILE");
  app.add_option("--series", series, "Take only the runs whose series starts with this");
  app.add_option("--save", save, "Write the fitted machine to this file")
      ->type_name("FILE")
      ->needs("--fit");
}

Transformer StepOptions::model() const {
  Transformer given =
      model_name.empty() ? Transformer{.name = "the model"} : training::load_model(model_name);
  for (const auto& change : model_changes) change(given);
  return given.completed();
}

training::Platform StepOptions::platform(Session& session, const std::string& machine,
                                         const tuner::Settings& settings,
                                         bool shows_progress) const {
  Machine node = ShapeOptions{machine}.node(session);
  node.compute = compute_figures_of(node);
  node.compute.memory_gib = memory_gib.value_or(node.compute.memory_gib);
  return {.machine = std::move(node),
          .settings = settings,
          .choice = choice,
          .simulation = shows_progress ? simulation_showing(session) : simulation(),
          .ranks_per_node = shape.ranks_per_node,
          .placement = placement,
          .seed = seed,
          .known_faults = known_faults()};
}

std::vector<Layout> StepOptions::layouts(int ranks_per_node, int seq) const {
  const auto capped = [](std::int64_t count) {
    return static_cast<int>(std::min<std::int64_t>(count, INT_MAX));
  };
  std::vector<int> sizes = gpu_counts;
  for (const int nodes : node_counts) sizes.push_back(capped(std::int64_t{nodes} * ranks_per_node));
  if (sizes.empty())
    sizes.push_back(
        std::max(capped(std::int64_t{capped(std::int64_t{layout.tp} * layout.cp)} * layout.pp),
                 passes.forward.empty() ? ranks_per_node : 1));
  std::vector<Layout> all;
  for (const int gpus : sizes) {
    Layout& sized = all.emplace_back(layout);
    sized.gpus = gpus;
    if (sized.seq == 0) sized.seq = seq;
    if (sized.global_batch != 0) continue;
    if (const std::string flaw = training::flaw_in(sized); !flaw.empty())
      throw BadInput("{}", flaw);
    sized.global_batch =
        capped(std::int64_t{micro_batches.value_or(sized.pp)} * sized.dp() * sized.micro_batch);
  }
  return all;
}

}  // namespace lockstep::tasks
