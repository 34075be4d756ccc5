#include "runtime/bootstrap/mesh.hpp"

#include "model/names.hpp"
#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

/// How often a rank that waits for mail checks that the sender is still there.
constexpr std::chrono::milliseconds kPingPeriod{250};
constexpr std::chrono::seconds kPingTime{2};
/// Twice the depth of the largest tree.
constexpr int kLongestChain = 36;
constexpr std::string_view kTreeTag = "tree";

}  // namespace

Mesh::Mesh(const JobId& job, Rank rank, int ranks, const MeshOptions& options)
    : rank_(rank),
      secret_(job.secret),
      wait_limit_(options.wait_limit),
      members_(ranks),
      exchange_(options.local, job.secret,
                [this](const Packet& question, const Exchange::Reply& reply) {
                  answer(question, reply);
                }) {
  const Member self{rank, exchange_.address(), Name(options.host)};
  for (const Member& neighbour : meet(exchange_, job, self, ranks, wait_limit_)) {
    members_.at(index(neighbour.rank)) = neighbour;
  }
  for (const Packet& packet : all_gather("joining the job", pack(self))) {
    const auto member = unpack<Member>(packet);
    members_.at(index(member.rank)) = member;
  }
}

std::string Mesh::describe(Rank rank) const {
  const std::string_view host = member(rank).host.text();
  return host.empty() ? fmt::format("rank {}", rank) : fmt::format("rank {} (host {})", rank, host);
}

void Mesh::answer(const Packet& question, const Exchange::Reply& reply) {
  Unpacker fields(question);
  const auto service = fields.take<Service>();
  const auto from = fields.take<Rank>();
  const auto body = fields.take<Packet>();
  if (index(from) < 0 || index(from) >= ranks()) throw Failure("there is no rank {}", from);

  std::unique_lock lock(mutex_);
  acquaintances_.insert(from);
  if (service == Service::whereabouts) return reply({Answer::Kind::given, pack(awaited_)});
  if (service == Service::mail) {
    // The receipt leaves first: the mail may be the last thing that this process waits for.
    reply({Answer::Kind::given});
    Unpacker letter(body);
    auto tag = letter.take<std::string>();
    mail_[{from, std::move(tag)}].push_back(letter.take<Packet>());
    mail_came_.notify_all();
    return;
  }
  lock.unlock();

  const std::scoped_lock serving(handlers_mutex_);
  const Handler& handler = handlers_[service];
  if (!handler) throw Failure("its communicator is not open");
  reply({Answer::Kind::given, handler(from, body)});
}

void Mesh::serve(Service service, Handler handler) {
  const std::scoped_lock lock(handlers_mutex_);
  handlers_[service] = std::move(handler);
}

std::vector<Answer> Mesh::ask_all(Service service, const std::vector<Question>& questions,
                                  const WaitLimit& wait_limit) {
  std::vector<Exchange::Question> addressed;
  for (const Question& question : questions) {
    addressed.push_back({member(question.to).address, pack(service, rank_, question.body)});
    const std::scoped_lock lock(mutex_);
    acquaintances_.insert(question.to);
  }
  return exchange_.ask(std::move(addressed), wait_limit);
}

Packet Mesh::ask(Service service, Rank to, std::string_view body) {
  return body_of(ask_all(service, {{to, Packet(body)}}, wait_limit_).front(), to);
}

Packet Mesh::body_of(Answer answer, Rank from) const {
  switch (answer.kind) {
    case Answer::Kind::given: return std::move(answer.body);
    case Answer::Kind::refused: throw Failure("{}: {}", describe(from), answer.body);
    case Answer::Kind::gone: throw Failure("{} has gone: {}", describe(from), answer.body);
    default:
      if (wait_limit_.stop.stop_requested()) throw Failure("the wait was aborted");
      throw Failure("{} does not answer", describe(from));
  }
}

std::set<Rank> Mesh::acquaintances() const {
  const std::scoped_lock lock(mutex_);
  return acquaintances_;
}

void Mesh::send(Rank to, std::string_view tag, std::string_view body) {
  send(to, tag, body, wait_limit_);
}

void Mesh::send(Rank to, std::string_view tag, std::string_view body, const WaitLimit& wait_limit) {
  body_of(ask_all(Service::mail, {{to, pack(tag, body)}}, wait_limit).front(), to);
}

/// For a sender that will wait for `to` next, or needs nothing more from it.
void Mesh::post(Rank to, std::string_view tag, std::string_view body) {
  ask_all(Service::mail, {{to, pack(tag, body)}}, wait_limit_);
}

std::optional<Packet> Mesh::try_receive(Rank from, std::string_view tag) {
  return await_mail(from, tag, {.limit = {}});
}

std::optional<Packet> Mesh::await_mail(Rank from, std::string_view tag,
                                       const WaitLimit& wait_limit) {
  const std::pair key(from, std::string(tag));
  std::unique_lock lock(mutex_);
  mail_came_.wait_for(lock, wait_limit.stop, wait_limit.limit, [&] { return mail_.contains(key); });
  const auto box = mail_.find(key);
  if (box == mail_.end()) return std::nullopt;
  Packet body = std::move(box->second.front());
  box->second.pop_front();
  if (box->second.empty()) mail_.erase(box);
  return body;
}

Packet Mesh::receive(Rank from, std::string_view tag) { return receive(from, tag, wait_limit_); }

Packet Mesh::receive(Rank from, std::string_view tag, const WaitLimit& wait_limit) {
  const auto await = [this](std::optional<Rank> rank) {
    const std::scoped_lock lock(mutex_);
    awaited_ = rank;
  };
  await(from);
  const auto deadline = std::chrono::steady_clock::now() + wait_limit.limit;
  std::optional<Packet> body;
  std::string trouble;
  while (!(body = await_mail(from, tag, wait_limit.at_most(kPingPeriod))) && trouble.empty()) {
    if (wait_limit.stop.stop_requested()) throw Failure("the wait was aborted");
    const WaitLimit brief{kPingTime, wait_limit.stop};
    if (std::chrono::steady_clock::now() >= deadline ||
        ask_all(Service::whereabouts, {{from}}, brief).front().kind == Answer::Kind::gone) {
      trouble = find_straggler(from, brief);
    }
  }
  // After a failure the trail stays, for the ranks that wait for this one to follow.
  if (!body) throw Failure("{}", trouble);
  await(std::nullopt);
  return *body;
}

/// Follows who waits for whom, so that a rank which only waits is not blamed.
std::string Mesh::find_straggler(Rank from, const WaitLimit& wait_limit) {
  Rank suspect = from;
  for (int hop = 0; hop < kLongestChain && member(suspect).address.port != 0; ++hop) {
    const Answer answer = ask_all(Service::whereabouts, {{suspect}}, wait_limit).front();
    if (answer.kind == Answer::Kind::gone) return describe(suspect) + " has gone";
    if (!answer.given()) return describe(suspect) + " does not answer";
    const auto next = unpack<std::optional<Rank>>(answer.body);
    if (!next || *next == rank_) break;
    suspect = *next;
  }
  return fmt::format("{} has not come after {} ms", describe(suspect), wait_limit_.limit.count());
}

std::vector<Packet> Mesh::all_gather(std::string_view what, const Packet& mine) {
  try {
    return gather_through_tree(what, mine);
  } catch (const Failure& failure) {
    // Passed along the tree, the first account of a failure becomes every rank's.
    for (const Rank neighbour : tree_neighbours(rank_, ranks())) {
      const Packet letter = pack(kTreeTag, pack(false, std::string_view(failure.what())));
      ask_all(Service::mail, {{neighbour, letter}}, wait_limit_.at_most(kPingTime));
    }
    throw PeerFailure("{}: {}", what, failure.what());
  }
}

/// Packets go up the tree, each with its rank, and the whole table comes down.
std::vector<Packet> Mesh::gather_through_tree(std::string_view what, const Packet& mine) {
  const auto hear = [&](Rank from) {
    const Packet letter = receive(from, kTreeTag);
    Unpacker fields(letter);
    const bool fine = fields.take<bool>();
    const auto occasion = fields.take<std::string>();
    if (!fine) throw Failure("{}", occasion);
    if (occasion != what) {
      throw Failure("{} is in {}, but {} is in {}", describe(from), occasion, describe(rank_),
                    what);
    }
    return fields.take<std::vector<Packet>>();
  };

  const std::vector<Rank> neighbours = tree_neighbours(rank_, ranks());
  std::vector<Packet> entries{pack(rank_, mine)};
  for (const Rank child : neighbours) {
    if (child < rank_) continue;
    for (Packet& entry : hear(child)) entries.push_back(std::move(entry));
  }
  if (index(rank_) > 0) {
    post(neighbours.front(), kTreeTag, pack(true, what, entries));
    entries = hear(neighbours.front());
  }
  for (const Rank child : neighbours) {
    if (child > rank_) post(child, kTreeTag, pack(true, what, entries));
  }

  std::vector<Packet> table(ranks());
  for (const Packet& entry : entries) {
    Unpacker fields(entry);
    const auto rank = fields.take<Rank>();
    table.at(index(rank)) = fields.take<Packet>();
  }
  return table;
}

}  // namespace lockstep::runtime
