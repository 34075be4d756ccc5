#include "tests/runtime/cables.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "base/tokens.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::test {
namespace {

constexpr const char* kSwitchVariable = "TEST_SWITCH_PROCESS";

void must_run(const std::string& command) {
  const Outcome outcome = run_shell("PATH=$PATH:/usr/sbin:/sbin; " + command);
  if (outcome.status != 0) throw Failure("{}: {}", command, outcome.err);
}

void skip_for_lack_of_namespaces(const std::string& why) {
  GTEST_SKIP() << "needs network namespaces: " << why;
}

}  // namespace

bool enter_own_network() {
  if (std::getenv(kSwitchVariable) != nullptr) return true;
  const std::string inside =
      "PATH=$PATH:/usr/sbin:/sbin unshare --user --map-root-user --net sh -c";
  const Outcome tried =
      run_shell(inside + " 'ip link add name s type bridge && ip link add name v type veth'");
  if (tried.status != 0) {
    skip_for_lack_of_namespaces(tried.err);
    return false;
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const auto [status, out, err] =
      run_shell(fmt::format(R"({} '{}=$$ exec "$0" --gtest_filter={}.{} --gtest_brief=1' '{}')",
                            inside, kSwitchVariable, test.test_suite_name(), test.name(),
                            std::filesystem::read_symlink("/proc/self/exe").string()));
  EXPECT_EQ(status, 0) << out << err;
  return false;
}

Cables::Cables(Process& self, std::size_t job, int nics) : rank_(self.rank), job_(job) {
  if (in_guest()) {
    setenv("NCCL_IB_HCA", fmt::format("=rxe{},rxe{}", 2 * rank_, 2 * rank_ + 1).c_str(), 1);
    return;
  }
  const char* switch_process = std::getenv(kSwitchVariable);
  if (switch_process == nullptr || unshare(CLONE_NEWNET) != 0)
    throw Failure("no network of its own");
  std::string bridges;
  std::string ours = "link set lo up\n";
  std::string ports;
  for (int nic = 0; nic < nics; ++nic) {
    bridges += fmt::format("link add name rail{}-{} up type bridge\n", job_, nic);
    ours += fmt::format(
        "link add name {0} type veth peer name {1} netns {2}\n"
        "address add 198.18.{3}.{4}/24 dev {0}\nlink set {0} up\n",
        interface(nic), port(nic), switch_process, nic, rank_ + 1);
    ports += fmt::format("link set {} master rail{}-{} up\n", port(nic), job_, nic);
  }
  if (rank_ == 0) on_switch(bridges);
  must_run(fmt::format("echo '{}' | ip -batch -", ours));
  self.barrier();
  on_switch(ports);
  // The kernel may take a second to notice a carrier.
  must_run("while ip -brief link show type veth | grep -qv ' UP '; do sleep 0.05; done");
  self.barrier();
}

std::string Cables::interface(int nic) const {
  return fmt::format("nic{}", in_guest() ? 2 * rank_ + nic : nic);
}

std::string Cables::port(int nic) const {
  return in_guest() ? fmt::format("port{}", 2 * rank_ + nic)
                    : fmt::format("port{}-{}-{}", job_, rank_, nic);
}

void Cables::on_switch(const std::string& commands) const {
  const std::string there =
      in_guest() ? "" : fmt::format("nsenter --net --target ${}", kSwitchVariable);
  must_run(fmt::format("echo '{}' | {} ip -batch -", commands, there));
}

void Cables::cut(int nic) const { on_switch(fmt::format("link set {} down", port(nic))); }
void Cables::mend(int nic) const { on_switch(fmt::format("link set {} up", port(nic))); }

std::uint64_t Cables::bytes_sent(int nic) const {
  constexpr std::size_t kColumn = 9;
  std::ifstream counters("/proc/net/dev");
  for (std::string line; std::getline(counters, line);) {
    const Tokens words = tokens_of(line);
    if (words.at(0) == interface(nic) + ":") return std::stoull(std::string(words.at(kColumn)));
  }
  throw Failure("there is no {}", interface(nic));
}

bool Cables::carries_data(int nic) const {
  constexpr std::uint64_t kMoreThanChatter = 300'000;
  const std::uint64_t before = bytes_sent(nic);
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::seconds(in_guest() ? 120 : 20);
  while (bytes_sent(nic) < before + kMoreThanChatter) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

}  // namespace lockstep::test
