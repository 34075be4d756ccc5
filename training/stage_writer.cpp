#include "training/stage_writer.hpp"

#include <algorithm>

namespace lockstep::training {

StageWriter::StageWriter(const Layout& layout, const ComputeFigures& figures, int ranks_per_node)
    : layout_(layout), figures_(figures), ranks_per_node_(ranks_per_node) {
  const int stage_ranks = layout.gpus / layout.pp;
  step_.workload = {.origin = "the step",
                    .ranks = layout.gpus,
                    .groups = {{"all"},
                               {"tensor", layout.tp},
                               {"context", layout.cp, layout.tp},
                               {"expert", layout.ep, layout.tp},
                               {"data", layout.replicas(), layout.tp},
                               {"expertdata", layout.replicas() / layout.ep, layout.tp * layout.ep},
                               {"forward", layout.pp, stage_ranks},
                               {"backward", layout.pp, stage_ranks}}};
}

int StageWriter::members_on_node(Group group) const {
  return std::clamp(ranks_per_node_ / step_.workload.groups[group].stride, 1, members(group));
}

void StageWriter::write_stage(int stage, Bytes bytes, const std::function<void(Pass)>& write_pass) {
  const int stage_ranks = layout_.gpus / layout_.pp;
  std::vector<Rank>& ranks = step_.workload.rank_sets.emplace_back();
  for (int rank = 0; rank < stage_ranks; ++rank) ranks.push_back(Rank{stage * stage_ranks + rank});
  awaited_.clear();
  for (const Pass pass : passes_of(layout_, stage)) {
    const Group group = pass.forward ? forward : backward;
    const int ahead = pass.forward ? 1 : -1;
    const char* label = pass.forward ? "activations" : "gradients";
    const auto has_chunk = [&](int chunk) { return chunk >= 0 && chunk < layout_.chunks(); };
    if (has_chunk(pass.chunk - ahead)) {
      // Only the interleaved schedule posts a receive before the pass that needs it is due.
      WorkloadOperation receive = message(Activity::receive, group, -ahead, bytes, label);
      if (layout_.overlap && layout_.vpp > 1) {
        receive.stream = pass.forward ? "recvforward" : "recvbackward";
        await(add_ahead(std::move(receive)));
      } else {
        add(std::move(receive));
      }
    }
    write_pass(pass);
    if (has_chunk(pass.chunk + ahead)) {
      WorkloadOperation send = message(Activity::send, group, ahead, bytes, label);
      send.stream = pass.forward ? "sendforward" : "sendbackward";
      add(std::move(send));
    }
  }
}

WorkloadOperation StageWriter::call(Collective collective, Group group, double bytes,
                                    const char* label) {
  if (bytes > static_cast<double>(kMaxBytes.count))
    throw BadInput("the {} of {} is over the limit of {}", collective, label, readable(kMaxBytes));
  return {.collective = collective,
          .bytes = round_up({static_cast<std::uint64_t>(bytes)}, 4_B),
          .group = group,
          .type = DataType::bfloat16,
          .label = label};
}

WorkloadOperation StageWriter::message(Activity activity, Group group, int distance, Bytes bytes,
                                       const char* label) {
  WorkloadOperation message =
      call(Collective::sendrecv, group, static_cast<double>(bytes.count), label);
  message.activity = activity;
  message.peer = {distance, true};
  return message;
}

int StageWriter::add(WorkloadOperation operation, const Work& work) {
  operation.needs = awaited_;
  if (operation.stream == "main") {
    awaited_.clear();
  } else {
    operation.after = {"main"};
  }
  return add_ahead(std::move(operation), work);
}

int StageWriter::add_ahead(WorkloadOperation operation, const Work& work) {
  std::vector<WorkloadOperation>& operations = step_.workload.operations;
  if (operations.size() == kMaxOperations)
    throw BadInput("the step has over {} operations: use fewer micro-batches", kMaxOperations);
  const auto group = static_cast<Group>(operation.group);
  const bool between_nodes = operation.collective && members_on_node(group) < members(group);
  if (operation.collective) {
    operation.slowdown = between_nodes ? figures_.network_slowdown : figures_.gpu_link_slowdown;
    operation.line =
        lines_.try_emplace({operation.verb(), group, operation.bytes.count}, lines_.size() + 1)
            .first->second;
  }
  operation.on = static_cast<int>(step_.workload.rank_sets.size()) - 1;
  operations.push_back(std::move(operation));
  step_.work.push_back(work);
  step_.between_nodes.push_back(between_nodes);
  return static_cast<int>(operations.size()) - 1;
}

}  // namespace lockstep::training
