#include "tests/emulator/meter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace lockstep::emulator {
namespace {

constexpr std::array kSpentNames{"instructions", "LDS or scalar cache", "scalar miss",
                                 "local memory", "remote load",         "hop",
                                 "remote ack"};

/// The innermost line that is not one of the wrappers that everything goes through.
std::string telling_line(const std::vector<std::string>& stack) {
  const auto found = std::ranges::find_if(stack, [](const std::string& line) {
    return !line.ends_with(":0") && line.find("_block.hpp") == std::string::npos &&
           line.find("pack.hpp") == std::string::npos &&
           line.find("units.hpp") == std::string::npos;
  });
  return found == stack.end() ? "(no line)" : *found;
}

}  // namespace

double Meter::cost_of(Spent on) const {
  switch (on) {
    case Spent::instruction: return kInstructionNs;
    case Spent::lds: return latencies_.lds;
    case Spent::scalar_miss:
    case Spent::local: return latencies_.local;
    case Spent::remote_load: return latencies_.remote_load;
    case Spent::hop: return latencies_.hop;
    default: return latencies_.remote_ack;
  }
}

Moment Meter::after(Moment before, Spent on, const Instruction& by) {
  links_.push_back({before.link, static_cast<std::uint32_t>(by.address), on});
  return {before.ns + cost_of(on), static_cast<std::uint32_t>(links_.size() - 1)};
}

void Meter::note_store(std::uint64_t address, std::uint64_t mask, Moment issued, const void* writer,
                       bool remote) {
  for (Stored& word : stored_[address]) {
    if ((mask & 0xffU) != 0) word = {issued, writer, remote};
    mask >>= 8U;
  }
}

Moment Meter::visible(Moment so_far, std::uint64_t address, std::uint64_t mask, const void* reader,
                      const Instruction& by) {
  const auto line = stored_.find(address);
  if (line == stored_.end()) return so_far;
  for (const Stored& word : line->second) {
    const Spent on = word.remote ? Spent::hop : Spent::local;
    const bool counts = (mask & 0xffU) != 0 && word.writer != nullptr && word.writer != reader;
    if (counts && word.issued.ns + cost_of(on) > so_far.ns) so_far = after(word.issued, on, by);
    mask >>= 8U;
  }
  return so_far;
}

void Meter::note_end(Moment end, const Counts& counts) {
  end_ = std::max(end_, end);
  reading_.us = end_.ns / 1000;
  reading_.instructions += counts.instructions;
  if (counts.instructions > reading_.slowest.instructions) reading_.slowest = counts;
}

std::string Meter::listing(const CodeObject& code) const {
  std::vector<Link> path;
  for (std::uint32_t link = end_.link; link != 0; link = links_[link].before) {
    path.push_back(links_[link]);
  }
  std::ranges::reverse(path);
  std::vector<std::uint64_t> addresses(path.size());
  std::ranges::transform(path, addresses.begin(), &Link::address);
  const auto stacks = code.source_lines(addresses);

  // The instructions between two waits are summed by line, in the order of their first use.
  std::string text = fmt::format("{:>8} {:>8}  {:<22} {}\n", "at(ns)", "ns", "spent on", "line");
  double now = 0;
  std::vector<std::pair<std::string, int>> lines;
  const auto print = [&](double ns, std::string_view on, std::string_view line) {
    text += fmt::format("{:8.0f} {:8.0f}  {:<22} {}\n", now += ns, ns, on, line);
  };
  const auto print_instructions = [&] {
    for (const auto& [line, count] : std::exchange(lines, {})) {
      print(count * kInstructionNs, fmt::format("{} {}", count, kSpentNames[0]), line);
    }
  };
  for (std::size_t i = 0; i < path.size(); ++i) {
    const std::string line = telling_line(stacks[i]);
    if (path[i].on != Spent::instruction) {
      print_instructions();
      print(cost_of(path[i].on), kSpentNames[static_cast<std::size_t>(path[i].on)], line);
      continue;
    }
    auto seen = std::ranges::find(lines, line, &std::pair<std::string, int>::first);
    if (seen == lines.end()) seen = lines.emplace(seen, line, 0);
    ++seen->second;
  }
  print_instructions();
  return text;
}

}  // namespace lockstep::emulator
