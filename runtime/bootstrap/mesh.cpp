#include "runtime/bootstrap/mesh.hpp"

#include "base/hash.hpp"
#include "model/machine/topology.hpp"
#include "model/names.hpp"
#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

/// How often a rank that waits for mail checks that the sender is still there.
constexpr std::chrono::milliseconds kPingPeriod{250};
constexpr std::chrono::seconds kPingTime{2};

}  // namespace

Mesh::Mesh(const Secret& secret, const MeshOptions& options)
    : secret_(secret),
      wait_limit_(options.wait_limit),
      ranks_bound_(kMaxRanks),
      gatherer_(*this, options.founding),
      exchange_(
          options.local, secret,
          [this](const Packet& question, const Exchange::Reply& reply) { answer(question, reply); },
          options.failover) {}

Mesh::Mesh(const JobId& job, Rank rank, int ranks, const MeshOptions& options)
    : Mesh(job.secret, options) {
  rank_ = rank;
  members_.resize(ranks);
  ranks_bound_ = ranks;
  const Member self =
      members_.at(index(rank)) = {rank, listener(), Name(options.host), spare_listeners()};
  gatherer_.approach_first_round();
  try {
    for (const Member& neighbour : meet(exchange_, job, self, ranks, wait_limit_)) {
      members_.at(index(neighbour.rank)) = neighbour;
    }
  } catch (const MeetingLost& failure) {
    gatherer_.abandon_first_round(failure.what());
    throw;
  }
  for (const Packet& packet : all_gather("joining the job", pack(self))) {
    const auto member = unpack<Member>(packet);
    members_.at(index(member.rank)) = member;
  }
}

void Mesh::seat(Rank rank, std::vector<Member> members) {
  rank_ = rank;
  members_ = std::move(members);
  ranks_bound_ = ranks();
  for (int number = 0; Member& member : members_) {
    parent_ranks_.push_back(std::exchange(member.rank, Rank{number++}));
  }
}

Secret Mesh::secret_for_child(Team team, int colour) const {
  const std::uint64_t round = gatherer_.next_round_digest(team);
  return {hash_of(secret_[0], secret_[1], round, colour),
          hash_of(secret_[1], secret_[0], round, colour)};
}

void Mesh::end_founding() {
  parent_ranks_.clear();
  gatherer_.end_founding();
}

std::string Mesh::describe_as(Rank rank, Rank number) const {
  const std::string_view host = member(rank).host.text();
  return host.empty() ? fmt::format("rank {}", number)
                      : fmt::format("rank {} (host {})", number, host);
}

std::string Mesh::describe(Rank rank) const { return describe_as(rank, rank); }

std::string Mesh::describe_to_caller(Rank rank) const {
  return describe_as(rank, parent_ranks_.empty() ? rank : parent_ranks_.at(index(rank)));
}

void Mesh::answer(const Packet& question, const Exchange::Reply& reply) {
  Unpacker fields(question);
  const auto service = fields.take<Service>();
  const auto from = fields.take<Rank>();
  const auto body = fields.take<Packet>();
  if (index(from) < 0 || index(from) >= ranks_bound_) throw Failure("there is no rank {}", from);

  std::unique_lock lock(mutex_);
  acquaintances_.insert(from);
  if (service == Service::ping) return reply({Answer::Kind::given});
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
  if (service == Service::gather) return reply({Answer::Kind::given, gatherer_.answer(from, body)});

  const std::scoped_lock serving(handlers_mutex_);
  const Handler& handler = handlers_[service];
  if (!handler) throw Failure("its communicator is not open");
  reply({Answer::Kind::given, handler(from, body)});
}

void Mesh::serve(Service service, Handler handler) {
  const std::scoped_lock lock(handlers_mutex_);
  handlers_[service] = std::move(handler);
}

Exchange::Question Mesh::addressed(Service service, Rank to, const Packet& body) {
  const std::scoped_lock lock(mutex_);
  acquaintances_.insert(to);
  return {member(to).address, pack(service, rank_, body), member(to).spares};
}

std::future<Answer> Mesh::ask_later(Service service, Rank to, const Packet& body) {
  return exchange_.ask_later(addressed(service, to, body));
}

std::vector<Answer> Mesh::ask_all(Service service, const std::vector<Question>& questions,
                                  const WaitLimit& wait_limit) {
  std::vector<Exchange::Question> all;
  all.reserve(questions.size());
  for (const Question& question : questions)
    all.push_back(addressed(service, question.to, question.body));
  return exchange_.ask(std::move(all), wait_limit);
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
  const auto deadline = std::chrono::steady_clock::now() + wait_limit.limit;
  for (bool gone = false;;) {
    // A sender that has gone may have left its mail just before.
    if (auto body = await_mail(from, tag, wait_limit.at_most(kPingPeriod))) return std::move(*body);
    if (wait_limit.stop.stop_requested()) throw Failure("the wait was aborted");
    if (gone) throw Failure("{} has gone", describe(from));
    if (std::chrono::steady_clock::now() >= deadline) {
      throw Failure("{} has sent nothing in {} ms", describe(from), wait_limit.limit.count());
    }
    const Answer answer = ask_all(Service::ping, {{from}}, {kPingTime, wait_limit.stop}).front();
    gone = answer.kind == Answer::Kind::gone;
  }
}

}  // namespace lockstep::runtime
