// A pass is cut into *units*: the embedding, each layer and the head. Data-parallel calls fetch a
// unit's weights before it and reduce its gradients after it. A pass that has no such calls is one
// unit, with each kind of call in a row: a blocking call costs the same wherever it stands.
#include "training/step_workload.hpp"

#include <algorithm>

#include "model/names.hpp"
#include "training/memory.hpp"
#include "training/stage_writer.hpp"

namespace lockstep::training {
namespace {

struct PassUnit {
  Work work;
  int layers = 0;
  int sparse_layers = 0;
  int vocabulary_ends = 0;  ///< the embedding and the head
  Weights weights;

  void add(const PassUnit& other) {
    work.add(other.work);
    layers += other.layers;
    sparse_layers += other.sparse_layers;
    vocabulary_ends += other.vocabulary_ends;
    weights += other.weights;
  }
};

/// In the order in which the pass meets them. Their work leaves out the routed experts.
std::vector<PassUnit> units_of(const Transformer& model, const Layout& layout, int number,
                               bool forward) {
  std::vector<PassUnit> units;
  const auto add = [&](ModelPart part, PassUnit unit) {
    unit.work.pass(part, forward) = 1;
    units.push_back(unit);
  };
  const Weights vocabulary = vocabulary_weights(model, layout);
  const Chunk chunk = chunks_of(model.layers, layout.chunks())[number];
  if (number == 0) add(ModelPart::embedding, {.vocabulary_ends = 1, .weights = vocabulary});
  for (int layer = chunk.first_layer; layer < chunk.first_layer + chunk.layers; ++layer) {
    const bool sparse = model.has_experts(layer);
    add(sparse ? ModelPart::sparse_layer : ModelPart::dense_layer,
        {.layers = 1,
         .sparse_layers = sparse ? 1 : 0,
         .weights = layer_weights(model, layout, layer)});
  }
  if (number == layout.chunks() - 1) {
    const bool shared = model.tied_embeddings && layout.pp == 1;
    add(ModelPart::head, {.vocabulary_ends = 1, .weights = shared ? Weights{} : vocabulary});
  }
  if (!forward) std::ranges::reverse(units);
  return units;
}

PassUnit merged(std::span<const PassUnit> units) {
  PassUnit whole;
  for (const PassUnit& unit : units) whole.add(unit);
  return whole;
}

void require_sound(const std::string& flaw) {
  if (!flaw.empty()) throw BadInput("{}", flaw);
}

class ModelStepWriter {
  using enum StageWriter::Group;

 public:
  ModelStepWriter(const Transformer& model, const Layout& layout, const Machine& machine,
                  int ranks_per_node)
      : model_(model),
        layout_(layout),
        machine_(machine),
        ranks_per_node_(ranks_per_node),
        prices_(prices_of(model, layout, machine.compute, machine.performance.memory_rate)),
        residual_bytes_(2 * layout.tokens() * model.hidden),
        out_(layout, machine.compute, ranks_per_node) {
    for (int chunk = 0; chunk < layout.chunks(); ++chunk)
      units_.push_back(
          {units_of(model, layout, chunk, false), units_of(model, layout, chunk, true)});
  }

  StepWorkload write() && {
    // Each of a stage's tensor-parallel ranks sends its own part of the activations.
    const Bytes message =
        StageWriter::call(Collective::sendrecv, all, residual_bytes_ / layout_.tp, "activations")
            .bytes;
    for (int stage = 0; stage < layout_.pp; ++stage) {
      last_data_call_.reset();
      out_.write_stage(stage, message, [&](Pass pass) { write_pass(pass); });
      write_update(stage);
    }
    return std::move(out_).finish();
  }

 private:
  bool gathers_weights(Pass pass) const {
    if (layout_.sharding == Sharding::full) return true;
    // What the last step's update left to do.
    return layout_.sharding != Sharding::none && layout_.overlap && pass.forward &&
           pass.micro_batch == 0;
  }

  bool reduces_gradients(Pass pass) const {
    if (pass.forward) return false;
    return layout_.sharding >= Sharding::gradients ||
           (layout_.overlap && pass.micro_batch == layout_.micro_batches() - 1);
  }

  void write_pass(Pass pass) {
    const std::vector<PassUnit>& units = units_[pass.chunk][pass.forward ? 1 : 0];
    if (!layout_.seq_parallel && pass.chunk != (pass.forward ? 0 : layout_.chunks() - 1))
      write_calls(Collective::allgather, tensor, residual_bytes_, 1, false);
    const bool gathers = layout_.replicas() > 1 && gathers_weights(pass);
    const bool reduces = layout_.replicas() > 1 && reduces_gradients(pass);
    if (!gathers && !reduces) return write_unit(merged(units), pass.forward);

    std::optional<int> fetched;
    for (std::size_t i = 0; i < units.size(); ++i) {
      if (gathers && (i == 0 || !layout_.overlap)) fetched = gather(units[i].weights);
      const std::optional<int> own = fetched;
      if (gathers && layout_.overlap && i + 1 < units.size())
        fetched = gather(units[i + 1].weights);
      if (own) out_.await(*own);
      write_unit(units[i], pass.forward);
      if (reduces) reduce(units[i].weights);
    }
  }

  void write_unit(const PassUnit& unit, bool is_forward) {
    // Recomputation repeats the forward pass's calls too.
    const bool repeats = !is_forward && layout_.recompute == Recompute::full;
    const int passes = repeats ? 2 : 1;
    const int sums = 2 * unit.layers * passes + (unit.vocabulary_ends + (is_forward ? 1 : 0)) / 2;
    std::vector<std::optional<int>> beside;
    if (layout_.seq_parallel) {
      // A backward pass needs each block's whole input again, for the gradient of its weights.
      const int gathers = sums + (is_forward || layout_.keeps_gathered() ? 0 : 2 * unit.layers);
      write_calls(Collective::allgather, tensor, residual_bytes_, gathers, layout_.overlap);
      beside.push_back(
          write_calls(Collective::reducescatter, tensor, residual_bytes_, sums, layout_.overlap));
    } else {
      write_calls(Collective::allreduce, tensor, residual_bytes_, sums, false);
    }
    // Ring attention passes keys and values round, and in a backward pass their gradients too.
    const double key_value_bytes = 2 * layout_.tokens() * (model_.head_dim + model_.value_dim()) *
                                   std::max(1.0 * model_.kv_heads / layout_.tp, 1.0);
    const int rings = is_forward ? 1 : layout_.recompute == Recompute::none ? 2 : 3;
    beside.push_back(write_calls(Collective::sendrecv, context, key_value_bytes,
                                 rings * unit.layers * (layout_.cp - 1), layout_.overlap));

    Work work = unit.work;
    work.overlapped() = std::exchange(overlapped_, {}).count();
    out_.add(computation(work, is_forward ? "forward" : "backward"), work);
    for (const std::optional<int> call : beside) {
      if (call) out_.await(*call);
    }
    if (unit.sparse_layers > 0) write_experts(unit.sparse_layers, passes, is_forward);
  }

  void write_experts(int layers, int passes, bool is_forward) {
    const bool skewed = layout_.ep > 1 && layout_.expert_skew > 1;
    const auto exchange = [&](bool returns) {
      if (layout_.ep == 1) return;
      WorkloadOperation call =
          StageWriter::call(skewed ? Collective::alltoallv : Collective::alltoall, expert,
                            residual_bytes_ * model_.top_k / layout_.tp, "tokens");
      call.calls = layers * passes;
      if (skewed) call.skew = {layout_.expert_skew, returns};
      out_.add(std::move(call));
    };
    Work work;
    work.pass(ModelPart::experts, is_forward) = layers;
    WorkloadOperation experts = computation(work, "experts");
    if (skewed) {
      experts.group = expert;
      experts.skew = {layout_.expert_skew};
    }
    exchange(false);
    out_.add(std::move(experts), work);
    exchange(true);
  }

  void write_update(int stage) {
    const Weights weights = stage_weights(model_, layout_, stage);
    if (!layout_.overlap && layout_.sharding < Sharding::gradients) reduce(weights);
    if (last_data_call_) out_.await(*last_data_call_);
    if (model_.tied_embeddings && layout_.pp > 1 && (stage == 0 || stage == layout_.pp - 1))
      sum_tied_gradients(stage == 0);
    Work work;
    work.update() = layout_.sharding == Sharding::none ? weights.total() : weights.shard(layout_);
    out_.add(computation(work, "optimizer"), work);
    if (!layout_.overlap && layout_.sharding != Sharding::none &&
        layout_.sharding != Sharding::full)
      gather(weights);
  }

  /// The first and the last stage each hold a copy of the embedding, and swap its gradients.
  void sum_tied_gradients(bool is_first) {
    const Bytes bytes{static_cast<std::uint64_t>(layout_.gradient_bytes() *
                                                 vocabulary_weights(model_, layout_).total())};
    const int other = is_first ? -1 : 1;
    WorkloadOperation send = StageWriter::message(Activity::send, is_first ? backward : forward,
                                                  other, bytes, "embeddings");
    send.stream = is_first ? "sendbackward" : "sendforward";
    out_.add(std::move(send));
    out_.add(StageWriter::message(Activity::receive, is_first ? forward : backward, other, bytes,
                                  "embeddings"));
  }

  WorkloadOperation computation(const Work& work, const char* label) const {
    return {.duration = work.at(prices_), .label = label};
  }

  /// Returns the last call, if there is one that runs beside the computation.
  std::optional<int> write_calls(Collective collective, StageWriter::Group group, double bytes,
                                 int calls, bool beside) {
    if (out_.members(group) == 1 || calls == 0) return std::nullopt;
    WorkloadOperation call =
        StageWriter::call(collective, group, bytes, group == context ? "keys" : "activations");
    call.calls = calls;
    if (beside) run_beside(call, group == context ? "context" : "tensor");
    const int number = out_.add(std::move(call));
    return beside ? std::optional(number) : std::nullopt;
  }

  std::optional<int> gather(Weights weights) {
    return write_data_calls(Collective::allgather, weights, 2, "weights");
  }

  void reduce(Weights weights) {
    write_data_calls(
        layout_.sharding == Sharding::none ? Collective::allreduce : Collective::reducescatter,
        weights, layout_.gradient_bytes(), "gradients");
  }

  std::optional<int> write_data_calls(Collective collective, Weights weights, int bytes_each,
                                      const char* label) {
    std::optional<int> last;
    for (const auto& [group, count] :
         {std::pair{data, weights.common}, {expert_data, weights.experts}}) {
      if (count == 0 || out_.members(group) == 1) continue;
      WorkloadOperation call = StageWriter::call(collective, group, count * bytes_each, label);
      if (bytes_each == 4) call.type = DataType::float32;
      if (layout_.overlap) run_beside(call, "data");
      // Only FSDP must save the memory; otherwise weights are gathered from the start of the step.
      const bool ahead = collective == Collective::allgather && layout_.overlap &&
                         layout_.sharding != Sharding::full;
      last = last_data_call_ = ahead ? out_.add_ahead(std::move(call)) : out_.add(std::move(call));
    }
    return last;
  }

  /// A call beside computation takes compute units and memory bandwidth from it, for about as long
  /// as its bytes need on their links.
  void run_beside(WorkloadOperation& call, const char* stream) {
    call.stream = stream;
    const auto group = static_cast<StageWriter::Group>(call.group);
    const int local = out_.members_on_node(group);
    Rate rate = machine_.performance.gpu_link_rate;
    if (machine_.interconnect == Interconnect::pcie) rate = machine_.performance.pcie_rate;
    if (!machine_.links.empty()) rate = rate * std::max(local - 1, 1);
    if (local < out_.members(group) && !machine_.nics.empty()) {
      const Rate nics = std::ranges::max(machine_.nics, {}, &Nic::rate).rate *
                        (static_cast<double>(machine_.nics.size()) * local / ranks_per_node_);
      rate = local == 1 ? nics : std::min(rate, nics);
    }
    overlapped_ +=
        call.bytes / rate * call.calls * bus_factor(*call.collective, out_.members(group));
  }

  const Transformer& model_;
  const Layout& layout_;
  const Machine& machine_;
  int ranks_per_node_;
  Work prices_;
  double residual_bytes_;  ///< of a micro-batch's activations between two blocks
  StageWriter out_;
  std::vector<std::array<std::vector<PassUnit>, 2>> units_;  ///< [chunk][whether forward]
  std::optional<int> last_data_call_;
  Time overlapped_{};  ///< of calls that the next computation has yet to pay for
};

}  // namespace

StepWorkload step_workload(const Transformer& model, const Layout& layout, const Machine& machine,
                           int ranks_per_node) {
  require_sound(flaw_in(layout, model));
  if (layout.precision == Precision::fp8 && machine.compute.fp8_tflops == 0)
    throw BadInput("machine '{}' has no fp8: its compute.fp8_tflops is 0", machine.name);
  return ModelStepWriter(model, layout, machine, ranks_per_node).write();
}

Time least_step(const Transformer& model, const Layout& layout, const Machine& machine) {
  const Work prices = prices_of(model, layout, machine.compute, machine.performance.memory_rate);
  std::vector<Time> both_ways(layout.chunks());
  for (int chunk = 0; chunk < layout.chunks(); ++chunk) {
    for (const bool forward : {true, false}) {
      PassUnit whole = merged(units_of(model, layout, chunk, forward));
      whole.work.pass(ModelPart::experts, forward) = whole.sparse_layers;
      both_ways[chunk] += whole.work.at(prices);
    }
  }
  Time least{};
  Time before{};
  for (int stage = 0; stage < layout.pp; before += both_ways[stage++]) {
    Time own{};
    for (int chunk = stage; chunk < layout.chunks(); chunk += layout.pp) own += both_ways[chunk];
    least = std::max(least, before + layout.micro_batches() * own);
  }
  return least;
}

Workload pipeline_workload(const TimedPasses& passes, const Layout& layout) {
  require_sound(flaw_in(layout));
  for (const std::vector<Time>* times : {&passes.forward, &passes.backward}) {
    const auto count = std::ssize(*times);
    if (count == 1 || count == layout.pp || count == layout.chunks()) continue;
    throw BadInput("there are {} times of {} passes: expected 1, pp ({}) or pp x vpp ({})", count,
                   times == &passes.forward ? "forward" : "backward", layout.pp, layout.chunks());
  }
  const ComputeFigures as_in_benchmarks;
  StageWriter out(layout, as_in_benchmarks, layout.gpus);
  for (int stage = 0; stage < layout.pp; ++stage) {
    out.write_stage(stage, passes.message, [&](Pass pass) {
      const std::vector<Time>& times = pass.forward ? passes.forward : passes.backward;
      out.add({.duration = times[pass.chunk % times.size()],
               .label = pass.forward ? "forward" : "backward"});
    });
  }
  return std::move(out).finish().workload;
}

}  // namespace lockstep::training
