// Two real bonds pass steps through a FIFO over a model network, whose every move a seed decides.
#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "property-tests/net/model_network.hpp"
#include "runtime/failover/bond.hpp"

namespace lockstep::test {
namespace {

using runtime::Answer;
using runtime::Bond;

constexpr std::chrono::milliseconds kModelPatience{80};

struct Scenario {
  unsigned seed = 0;
  int nics = 2;
  bool confirms_arrival = false;
  int sender = 0;  ///< host 0 leads
  std::uint64_t steps = 5;
};

/// A cable is pulled, or put back, after so many moves.
struct Mishap {
  int move;
  int host;
  int nic;
  bool cuts = true;
};

class ModelJob {
 public:
  explicit ModelJob(const Scenario& scenario) : scenario_(scenario), random_(scenario.seed) {
    network_.confirms_arrival = scenario.confirms_arrival;
    for (int host = 0; host < 2; ++host) set_up(host);
    hosts_[0].connection->connect(hosts_[1].connection->address());
    hosts_[1].connection->connect(hosts_[0].connection->address());
  }

  /// Until every step is consumed and nothing is left on its way. Returns the moves that it took.
  /// Throws Failure if a step is lost, repeated or out of order, or if there is no path.
  int run(const std::vector<Mishap>& mishaps) {
    constexpr int kMostPauses = 2000;
    int moves = 0;
    for (int pauses = 0; pauses < kMostPauses;) {
      for (const auto [move, host, nic, cuts] : mishaps) {
        if (move == moves) hosts_[host].nics[nic].is_cut = cuts;
      }
      if (make_a_move()) {
        ++moves;
      } else if (is_over()) {
        return moves;
      } else {
        network_.now += kModelPatience / 4;
        ++pauses;
      }
    }
    throw Failure("only {} steps came", consumed_);
  }

  void send_more_after(std::chrono::milliseconds pause, std::uint64_t steps) {
    network_.now += pause;
    run({});
    scenario_.steps += steps;
  }
  ModelNic& receivers_nic(int number) { return hosts_[1 - scenario_.sender].nics[number]; }

 private:
  static constexpr std::uint64_t kSlots = 3;
  static constexpr std::uint64_t kEmpty = 0;

  struct Host {
    std::deque<ModelNic> nics;
    std::optional<Bond> bond;
    std::array<std::uint64_t, kSlots> slots{};
    std::unique_ptr<net::Region> region;
    std::unique_ptr<net::Connection> connection;
    std::deque<std::pair<runtime::Packet, std::promise<Answer>>> questions;  ///< to the other
    std::deque<std::pair<runtime::Packet, std::promise<Answer>>> answers;    ///< from it
  };

  void set_up(int number) {
    Host& host = hosts_[number];
    Bond::Surroundings around{.self = Rank{number},
                              .owner = fmt::format("rank {}", number),
                              .open = [&host](int nic) -> net::Nic& { return host.nics[nic]; },
                              .ask =
                                  [&host](Rank, runtime::Packet question) {
                                    return host.questions
                                        .emplace_back(std::move(question), std::promise<Answer>())
                                        .second.get_future();
                                  },
                              .patience = kModelPatience,
                              .confirms_arrival = scenario_.confirms_arrival,
                              .now = [this] { return network_.now; }};
    for (int nic = 0; nic < scenario_.nics; ++nic) {
      host.nics.emplace_back(network_);
      around.names.push_back(fmt::format("nic{}", nic));
    }
    net::Nic& home = host.bond.emplace(std::move(around)).nic(0);
    host.region = home.register_memory({host.slots.data(), 8_B * kSlots});
    host.connection = home.open(fmt::format("rank {}", 1 - number), 1);
  }

  bool is_over() {
    if (consumed_ < scenario_.steps || credit_ < scenario_.steps || !unfreed_.empty()) return false;
    for (const std::uint64_t slot : hosts_[1 - scenario_.sender].slots) {
      if (slot != kEmpty) throw Failure("step {} was written after it was consumed", slot - 1);
    }
    return true;
  }

  /// One of all that are possible. A bond that only asks a question does not call that progress.
  bool make_a_move() {
    std::vector<ModelConnection*> wires;
    wires.reserve(network_.connections.size());
    for (const auto& [id, wire] : network_.connections) wires.push_back(wire);
    const std::size_t choices = 8 + 3 * wires.size();
    for (std::size_t tried = 0, first = random_(); tried < choices; ++tried) {
      const std::size_t choice = (first + tried) % choices;
      if (choice >= 8 ? wires[(choice - 8) / 3]->move(choice % 3) : move_on(choice % 2, choice / 2))
        return true;
    }
    return !hosts_[0].questions.empty() || !hosts_[1].questions.empty();
  }

  bool move_on(std::size_t number, std::size_t kind) {
    Host& host = hosts_[number];
    if (kind == 0) {
      const std::size_t wires = network_.connections.size();
      const std::uint64_t made = network_.last_id;
      return host.bond->poll() || wires != network_.connections.size() || made != network_.last_id;
    }
    if (kind == 1) return std::cmp_equal(number, scenario_.sender) ? produce(host) : consume(host);
    auto& queue = kind == 2 ? host.questions : host.answers;
    if (queue.empty()) return false;
    auto [body, promise] = std::move(queue.front());
    queue.pop_front();
    if (kind == 2) {
      host.answers.emplace_back(hosts_[1 - number].bond->answer(body), std::move(promise));
    } else {
      promise.set_value({Answer::Kind::given, body});
    }
    return true;
  }

  /// A source is spoilt as soon as its ticket allows.
  bool produce(Host& host) {
    if (!host.connection->outage().empty()) throw Failure("{}", host.connection->outage());
    if (!unfreed_.empty() && host.connection->done(unfreed_.front())) {
      host.slots[(sent_ - unfreed_.size()) % kSlots] = ~kEmpty;
      unfreed_.pop_front();
      return true;
    }
    if (const std::optional<net::Signal> credit = host.connection->receive()) {
      if (credit->at(0) != ++credit_)
        throw Failure("credit {} came for {}", credit->at(0), credit_);
      return true;
    }
    if (sent_ == scenario_.steps || sent_ == credit_ + kSlots || unfreed_.size() == kSlots)
      return false;
    const Bytes offset = 8_B * (sent_ % kSlots);
    host.slots[sent_ % kSlots] = sent_ + 1;
    host.connection->write({host.region.get(), offset, 8_B},
                           hosts_[1 - scenario_.sender].region->remote() + offset);
    unfreed_.push_back(host.connection->signal({++sent_}));
    return true;
  }

  bool consume(Host& host) {
    const std::optional<net::Signal> step = host.connection->receive();
    if (!step) return false;
    const std::uint64_t payload = std::exchange(host.slots[consumed_ % kSlots], kEmpty);
    ++consumed_;
    if (step->at(0) != consumed_ || payload != consumed_) {
      throw Failure("step {} came with payload {} where {} belongs", step->at(0), payload,
                    consumed_);
    }
    host.connection->signal({consumed_});
    return true;
  }

  Scenario scenario_;
  std::minstd_rand random_;
  ModelNetwork network_;
  std::array<Host, 2> hosts_;
  std::uint64_t sent_ = 0;
  std::uint64_t credit_ = 0;
  std::uint64_t consumed_ = 0;
  std::deque<net::Ticket> unfreed_;
};

int any_number_below(int end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, end));
}

Scenario any_scenario(int nics) {
  return {static_cast<unsigned>(any_number_below(1 << 30)), nics, any_number_below(2) == 0,
          any_number_below(2)};
}

RC_GTEST_PROP(Failover, LosesRepeatsAndReordersNoStepWhereverTheLinkIsCut, ()) {
  const Scenario scenario = any_scenario(2 + any_number_below(2));
  const int host = any_number_below(2);
  const int healthy = ModelJob(scenario).run({});
  int moved = 0;
  for (int move = 0; move < healthy; ++move) {
    ModelJob job(scenario);
    job.run({{move, host, 0}});
    moved += job.receivers_nic(1).writes > 0 ? 1 : 0;
  }
  RC_ASSERT(moved > 0);
}

/// The second mishap takes a lane of the detour, or brings back the first link with what it held.
RC_GTEST_PROP(Failover, NorIfASecondMishapComesAtAnyPointOfTheRecovery, ()) {
  Scenario scenario = any_scenario(3);
  scenario.steps = 3;
  const Mishap first{any_number_below(ModelJob(scenario).run({})), any_number_below(2), 0};
  Mishap second = any_number_below(2) == 0 ? Mishap{0, any_number_below(2), 1 + any_number_below(2)}
                                           : Mishap{0, first.host, 0, false};
  const int moves = ModelJob(scenario).run({first});
  for (second.move = first.move + 1; second.move < moves; ++second.move) {
    ModelJob(scenario).run({first, second});
  }
}

TEST(Failover, SpreadsStepsEvenlyOverTheOtherNicsAndComesHome) {
  ModelJob job({.nics = 8, .steps = 70});
  job.run({{0, 1, 0}});
  for (int nic = 1; nic < 8; ++nic) EXPECT_EQ(job.receivers_nic(nic).writes, 10) << nic;
  job.receivers_nic(0).is_cut = false;
  job.send_more_after(kModelPatience * 3, 5);
  job.run({});
  EXPECT_EQ(job.receivers_nic(0).writes, 5);
}

TEST(Failover, CrossesRailsWhenNoneWorksAtBothEnds) {
  ModelJob job({});
  job.run({{0, 0, 0}, {0, 1, 1}});
  EXPECT_EQ(job.receivers_nic(0).writes, 5);
}

TEST(Failover, NamesBothEndsWhenNoPathIsLeft) {
  for (const int sender : {0, 1}) {
    ModelJob job({.sender = sender});
    EXPECT_THAT(([&] { job.run({{9, 1, 0}, {9, 1, 1}}); }),
                testing::ThrowsMessage<Failure>(testing::HasSubstr(
                    "no path is left between nic0 of rank 0 and nic0 of rank 1")));
  }
}

}  // namespace
}  // namespace lockstep::test
