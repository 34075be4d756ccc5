#include "kernels/host_access.hpp"

namespace lockstep::kernels {

std::optional<StepLabel> read_header(const SlotHeader* headers, std::uint64_t step) {
  SlotHeader seen{};
  for (int i = 0; i < SlotHeader::kWords; ++i) {
    seen.words[i] = load_acquire(headers[slot_of(step)].words[i]);
  }
  if (!seen.belongs_to(step)) return std::nullopt;
  return seen.label();
}

void write_header(SlotHeader* headers, std::uint64_t step, const StepLabel& label) {
  const SlotHeader header = SlotHeader::of(label, step);
  for (int i = 0; i < SlotHeader::kWords; ++i) {
    store_release(headers[slot_of(step)].words[i], header.words[i]);
  }
}

std::optional<Post> read_post(const Status& status, std::uint64_t sequence) {
  const Post& slot = status.posts[sequence % kPostSlots];
  if (load_acquire(slot.sequence) != sequence) return std::nullopt;
  Post post{sequence, load_acquire(slot.plan), load_acquire(slot.ticket), load_acquire(slot.calls)};
  for (std::uint64_t call = 0; call < post.calls; ++call) {
    const Post::Buffers& buffers = slot.buffers[call];
    post.buffers[call] = {load_acquire(buffers.input), load_acquire(buffers.output),
                          load_acquire(buffers.nic_registered)};
  }
  // A launch clears the sequence before it rewrites a slot.
  if (load_acquire(slot.sequence) != sequence) return std::nullopt;
  return post;
}

std::vector<Wait> read_waits(const ThreadBlockStatus& thread_block) {
  std::vector<Wait> waits;
  for (const std::uint64_t& slot : thread_block.waits) {
    if (const std::uint64_t word = load_acquire(slot)) waits.push_back(Wait::unpacked(word));
  }
  return waits;
}

std::optional<Mismatch> read_mismatch(const ThreadBlockStatus& thread_block) {
  if (load_acquire(thread_block.mismatched) == 0) return std::nullopt;
  return thread_block.mismatch;
}

}  // namespace lockstep::kernels
