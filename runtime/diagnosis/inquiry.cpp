#include "runtime/diagnosis/inquiry.hpp"

namespace lockstep::runtime {
namespace {

constexpr std::size_t kCallsInFarewell = 64;

std::vector<Mesh::Question> same_question(const std::set<Rank>& peers, const Packet& body) {
  std::vector<Mesh::Question> questions;
  questions.reserve(peers.size());
  for (const Rank peer : peers) questions.push_back({peer, body});
  return questions;
}

}  // namespace

Inquiry::Inquiry(Mesh& mesh, const KernelMonitor& monitor, const CallLog& log,
                 std::function<void(const Verdict&)> on_verdict)
    : mesh_(mesh), monitor_(monitor), log_(log), on_verdict_(std::move(on_verdict)) {
  mesh_.serve(Service::status, [this](Rank from, std::string_view question) {
    const auto theirs = unpack<std::vector<CallRecord>>(question);
    return testify(log_.counterparts(mesh_.rank(), from, theirs)).packed();
  });
  mesh_.serve(Service::verdict, [this](Rank, std::string_view news) {
    set_verdict(Testimony::unpacked(news).verdict);
    return Packet();
  });
  mesh_.serve(Service::farewell, [this](Rank from, std::string_view news) {
    const std::scoped_lock lock(mutex_);
    farewells_[from] = Testimony::unpacked(news);
    return Packet();
  });
}

Inquiry::~Inquiry() {
  for (const Service service : {Service::status, Service::verdict, Service::farewell}) {
    mesh_.serve(service, nullptr);
  }
}

void Inquiry::set_verdict(const Verdict& verdict) {
  {
    const std::scoped_lock lock(mutex_);
    if (verdict_) return;
    verdict_ = verdict;
  }
  on_verdict_(verdict);
}

std::optional<Verdict> Inquiry::verdict() const {
  const std::scoped_lock lock(mutex_);
  return verdict_;
}

void Inquiry::spread_verdict(const WaitLimit& wait_limit) {
  std::set<Rank> peers;
  for (int ahead = 1; ahead < mesh_.ranks(); ahead *= 2) {
    peers.insert(Rank{(index(mesh_.rank()) + ahead) % mesh_.ranks()});
  }
  mesh_.ask_all(Service::verdict, same_question(peers, testify({}).packed()), wait_limit);
}

Testimony Inquiry::testify(std::vector<CallRecord> calls) const {
  std::set<Rank> awaited;
  for (const kernels::Wait& wait : monitor_.waits()) awaited.insert(wait.peer);
  return {.collectives = log_.collectives(),
          .awaited = {awaited.begin(), awaited.end()},
          .calls = std::move(calls),
          .verdict = verdict().value_or(Verdict{}),
          .setting_up = mesh_.is_setting_up()};
}

Inquiry::Testimonies Inquiry::ask(const std::set<Rank>& peers, const std::vector<CallRecord>& calls,
                                  const WaitLimit& wait_limit) {
  const std::vector<Answer> answers =
      mesh_.ask_all(Service::status, same_question(peers, pack(calls)), wait_limit);
  Testimonies testimonies;
  const std::scoped_lock lock(mutex_);
  for (auto answer = answers.begin(); const Rank peer : peers) {
    Testimony& testimony = testimonies[peer];
    if (farewells_.contains(peer)) {
      testimony = farewells_.at(peer);
    } else if (answer->given()) {
      testimony = Testimony::unpacked(answer->body);
    } else {
      testimony.presence = answer->kind == Answer::Kind::silent ? Testimony::Presence::silent
                                                                : Testimony::Presence::dead;
    }
    ++answer;
  }
  return testimonies;
}

std::optional<Verdict> Inquiry::examine(const std::vector<CallRecord>& calls,
                                        const Testimonies& testimonies) const {
  for (const auto& [peer, testimony] : testimonies) {
    if (auto found = compare_calls(mesh_.rank(), calls, peer, testimony.calls, namer()))
      return found;
    if (!testimony.verdict.text.empty()) return testimony.verdict;
  }
  return std::nullopt;
}

void Inquiry::say_farewell(Testimony::Presence how, const WaitLimit& wait_limit) {
  Testimony testimony = testify(log_.last(kCallsInFarewell));
  testimony.presence = how;
  std::set<Rank> peers = mesh_.acquaintances();
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(peers, [&](Rank peer) { return farewells_.contains(peer); });
  }
  mesh_.ask_all(Service::farewell, same_question(peers, testimony.packed()), wait_limit);
}

}  // namespace lockstep::runtime
