#include "model/workload/logged_communicators.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/tokens.hpp"

namespace lockstep {

void LoggedCommunicators::read(const std::string& writer, std::string_view text) {
  const std::string address(token_after(text, " comm "));
  const std::optional<int> rank = number_in<int>(token_after(text, " rank "));
  const std::optional<int> size = number_in<int>(token_after(text, " nranks "));
  const std::string_view parent = token_after(text, " parent ");
  const std::string_view unique = token_after(text, " commId ");
  if (!rank || !size || *rank < 0 || *rank >= *size || (parent.empty() && unique.empty())) return;

  // NCCL has had two names for the count of a parent's splits, and before that logged none.
  const Id of = id_at(writer, parent);
  const std::string name =
      parent.empty()
          ? std::string(unique)
          : fmt::format("{}/{}{}{}/{}/{}", of.name, unique, token_after(text, " splitCount "),
                        token_after(text, " childCount "), token_after(text, " color "), *size);
  Id& id = ids_[{writer, address}];
  if (id.name == name) return;  // it is logged as it starts and as it completes
  id = {name, ++splits_[{writer, of}]};
  Namesakes& namesakes = by_name_[name];
  namesakes.size = *size;
  namesakes.split = !parent.empty();
  namesakes.members.push_back({writer, *rank, id.ordinal});
}

LoggedCommunicators::Id LoggedCommunicators::id_at(const std::string& writer,
                                                   std::string_view address) const {
  const auto found = ids_.find({writer, std::string(address)});
  return found == ids_.end() ? Id{} : found->second;
}

std::map<int, int> LoggedCommunicators::ranks_in_job(const Id& id, const Namesakes& world) const {
  std::map<std::string_view, int> job_rank;
  for (const Member& member : world.members) job_rank.emplace(member.writer, member.rank);
  // A rank that sits a split out logs nothing, so ordinals are trusted only where they are needed.
  const std::vector<Member>& members = by_name_.at(id.name).members;
  std::set<int> distinct;
  for (const Member& member : members) distinct.insert(member.rank);
  std::map<int, int> ranks;
  for (const auto& [writer, rank, ordinal] : members) {
    if (distinct.size() < members.size() && ordinal != id.ordinal) continue;
    if (job_rank.contains(writer)) ranks[rank] = job_rank.at(writer);
  }
  return ranks;
}

bool LoggedCommunicators::place(const Id& id, int job_ranks, CommunicatorGroup& group) const {
  if (id.name.empty()) return false;
  // The ranks of the largest communicator are taken for those of the job.
  const Namesakes& world =
      std::ranges::max_element(by_name_, {}, [](const auto& entry) {
        return std::tuple(entry.second.size, !entry.second.split, entry.second.members.size());
      })->second;
  if (world.size <= group.size) return false;
  const std::map<int, int> in_job = ranks_in_job(id, world);
  if (in_job.size() < 2) return false;

  // A log may hold only some processes. Two of them give the spacing.
  const auto [first_rank, first] = *in_job.begin();
  const auto [last_rank, last] = *in_job.rbegin();
  int stride = std::abs((last - first) / (last_rank - first_rank));
  if (std::ssize(in_job) == group.size) {
    std::vector<int> members;
    members.reserve(in_job.size());
    for (const auto& [rank, place] : in_job) members.push_back(place);
    std::vector<int> sorted = members;
    std::ranges::sort(sorted);
    stride = sorted[1] - sorted[0];
    const auto uneven = [&](int a, int b) { return b - a != stride; };
    const bool tiles = stride > 0 && job_ranks % (std::int64_t{stride} * group.size) == 0 &&
                       std::ranges::adjacent_find(sorted, uneven) == sorted.end();
    if (!tiles && sorted.back() < job_ranks && std::ranges::adjacent_find(sorted) == sorted.end()) {
      for (const int member : members) group.ranks.push_back(Rank{member});
      group.size = 0;
      return true;
    }
  }
  if (stride > 0) group.stride = stride;
  return stride > 0;
}

}  // namespace lockstep
