// A link over a connection that the test drives by hand.
#include "runtime/proxy/link.hpp"

#include "kernels/host_access.hpp"
#include "tests/net/wire.hpp"

namespace lockstep::runtime {
namespace {

class ScriptedConnection final : public net::Connection {
 public:
  ScriptedConnection() : Connection("nic0 to rank 0") {}

  net::Address address() const override { return {}; }
  void connect(const net::Address& /*peer*/) override {}
  net::Ticket write(net::Local /*from*/, net::Remote /*to*/) override { return issue(0); }
  net::Ticket read(net::Remote /*from*/, net::Local /*to*/) override { return issue(0); }
  net::Ticket settle() override { return issue(0); }
  net::Ticket flush(net::Local /*landed*/) override { return flushes.emplace_back(issue(1)); }
  net::Ticket signal(const net::Signal& message) override {
    credits.push_back(Note::from(message).step);
    return issue(0);
  }

  using Connection::deliver;
  using Connection::fail;
  using Connection::finish;

  std::vector<net::Ticket> flushes;  ///< each waits for `finish`
  std::vector<std::uint64_t> credits;
};

class ReceivingLink : public testing::Test {
 protected:
  ReceivingLink() {
    link.connection.reset(wire);
    inflow.meet_sender();
    wire->deliver(Note{}.signal());
  }

  void arrive(int steps) {
    for (int i = 0; i < steps; ++i) wire->deliver(Note{.kind = Note::Kind::step}.signal());
    link.advance();
  }

  void land(int steps) {
    arrive(steps);
    for (const net::Ticket flush : std::exchange(wire->flushes, {})) wire->finish(flush);
    link.advance();
  }

  void consume_up_to(std::uint64_t step) {
    head = step;
    link.advance();
  }

  std::array<kernels::SlotHeader, kFifoSlots> headers{};
  std::uint64_t head = 0;
  Link link;
  ScriptedConnection* wire = new ScriptedConnection;
  StagingFifo staging{{.headers = headers.data(), .head = &head}};
  Inflow& inflow = link.inflows.try_emplace({}, FlowId{}, 0, &staging).first->second;
};

TEST_F(ReceivingLink, ShowsAStepToTheKernelOnlyAfterItsFlush) {
  arrive(1);
  EXPECT_FALSE(kernels::read_header(headers.data(), 0));
  wire->finish(wire->flushes.at(0));
  link.advance();
  EXPECT_TRUE(kernels::read_header(headers.data(), 0));
}

TEST_F(ReceivingLink, GivesCreditByHalvesButAtOnceToASenderThatHasNone) {
  land(5);
  consume_up_to(3);
  EXPECT_THAT(wire->credits, testing::IsEmpty());
  consume_up_to(4);
  EXPECT_THAT(wire->credits, testing::ElementsAre(4));
  land(7);
  consume_up_to(5);
  EXPECT_THAT(wire->credits, testing::ElementsAre(4, 5));
}

TEST_F(ReceivingLink, ABreakIsAnErrorOnlyOnceAKernelNeedsMore) {
  inflow.expect(staging, {});
  land(1);
  wire->fail("cut");
  EXPECT_NO_THROW(link.advance());
  inflow.expect(staging, {});
  EXPECT_EQ(net::failure_of([&] { link.advance(); }), "nic0 to rank 0: cut");
}

TEST(StagingFifo, FreesSlotsInOrderThoughItsFlowsFinishInAny) {
  std::uint64_t head = 0;
  StagingFifo staging({.head = &head});
  const std::array steps{staging.take_step(), staging.take_step(), staging.take_step()};
  steps[1].release();
  EXPECT_EQ(head, 0);
  steps[0].release();
  EXPECT_EQ(head, 2);
}

}  // namespace
}  // namespace lockstep::runtime
