#include "backend/check/trial.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "model/names.hpp"

namespace lockstep::check {
namespace {

constexpr Bytes kGuard = 256_B;

}  // namespace

Trial::Trial(Pattern pattern, BufferPlacement placement) : pattern_(std::move(pattern)) {
  const Call& call = pattern_.call;
  const int ranks = pattern_.ranks;
  // The root has the largest buffers, and all ranks leave room for those.
  const Rank largest = has_root(call.collective) ? call.root : pattern_.rank;
  const Bytes input_room = input_bytes(call, ranks, largest);
  const Bytes output_room = output_bytes(call, ranks, largest);
  const Bytes shift = size_of(call.type) * placement.misalignment;
  input_ = {kGuard + shift, input_bytes(call, ranks, pattern_.rank)};
  output_ = {input_.offset, output_bytes(call, ranks, pattern_.rank)};
  if (placement.in_place) {
    const std::optional<Overlay> overlay = in_place_overlay(call, pattern_.rank);
    if (!overlay) throw BadInput("{} cannot run in place", call.collective);
    image_bytes_ = input_.offset + std::max(input_room, output_room) + kGuard;
    input_.offset += overlay->input;
    output_.offset += overlay->output;
  } else {
    output_.offset = round_up(input_.offset + input_room, kGuard) + kGuard + shift * 2;
    image_bytes_ = output_.offset + output_room + kGuard;
  }
}

void Trial::fill(std::span<std::byte> image) const {
  std::ranges::fill(image.first(image_bytes_.count), kPoison);
  write_input(pattern_, 0_B, image.subspan(input_.offset.count, input_.bytes.count));
}

TrialResult Trial::check(std::span<const std::byte> image) const {
  TrialResult verdict;
  const auto note = [&](std::string_view buffer, Wrong wrong) {
    if (wrong.elements > 0 && verdict.wrong == 0) {
      verdict.first = fmt::format("rank {}: element {} of the {} is wrong", pattern_.rank,
                                  wrong.first / size_of(pattern_.call.type), buffer);
    }
    verdict.wrong += wrong.elements;
  };

  std::array cuts{0_B, input_.offset, input_.end(), output_.offset, output_.end(), image_bytes_};
  std::sort(cuts.begin(), cuts.end());
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    const Bytes at = cuts[i];
    const std::span part = image.subspan(at.count, (cuts[i + 1] - at).count);
    if (at >= output_.offset && at < output_.end()) {
      note("output", check_output(pattern_, at - output_.offset, part));
    } else if (at >= input_.offset && at < input_.end()) {
      note("input", check_input(pattern_, at - input_.offset, part));
    } else if (const std::size_t touched = part.size() - std::ranges::count(part, kPoison)) {
      if (verdict.wrong == 0) {
        verdict.first =
            fmt::format("rank {}: {} guard bytes were overwritten", pattern_.rank, touched);
      }
      verdict.wrong += touched;
    }
  }
  return verdict;
}

}  // namespace lockstep::check
