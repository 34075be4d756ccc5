// Calls the plugin as NCCL does. Its entry points are declared afresh here, as plain C types.
#include <dlfcn.h>

#include <cstdarg>

#include "tests/select/selection.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

constexpr int kBroadcast = 0;
constexpr int kAllGather = 2;
constexpr int kAllReduce = 4;
constexpr int kSendRecv = 5;
constexpr int kTreeLl = 0;
constexpr int kRingLl = 3;
constexpr int kRingLl128 = 4;
constexpr int kRingSimple = 5;
constexpr int kNvlsSimple = 14;
constexpr int kUntouched = -7;

std::string plugin_log;

void record_plugin_line(int /*level*/, unsigned long /*subsystems*/, const char* /*file*/,
                        int /*line*/, const char* format, ...) {
  std::array<char, 1024> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  plugin_log += text.data();
}

/// A communicator of 16 ranks on 2 nodes.
class PluginClient {
 public:
  PluginClient(int version, const std::string& table) : version_(version) {
    static void* const library = dlopen(LOCKSTEP_TUNER_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Failure("{}", dlerror());
    slots_ =
        static_cast<void**>(dlsym(library, fmt::format("ncclTunerPlugin_v{}", version).c_str()));
    setenv("NCCL_TUNER_CONFIG_FILE", table.c_str(), 1);
    plugin_log.clear();
    status = version < 5 ? call(1, std::size_t{16}, std::size_t{2}, &record_plugin_line, &context_)
                         : call(1, &context_, std::uint64_t{99}, std::size_t{16}, std::size_t{2},
                                &record_plugin_line, nullptr, nullptr);
    unsetenv("NCCL_TUNER_CONFIG_FILE");
  }
  PluginClient(const PluginClient&) = delete;
  PluginClient& operator=(const PluginClient&) = delete;
  ~PluginClient() { call(3, context_); }

  /// The pair that the plugin chose and its channels; kUntouched for what it left alone.
  std::pair<int, int> choose(int function, std::size_t bytes, int unavailable = kNvlsSimple,
                             int registered = 0) {
    int channels = kUntouched;
    if (version_ == 2) {
      int algorithm = -1;
      int protocol = -1;
      EXPECT_EQ(call(2, context_, function, bytes, 0, int{unavailable != kNvlsSimple}, 1,
                     &algorithm, &protocol, &channels),
                0);
      return {algorithm < 0 ? kUntouched : algorithm * 3 + protocol, channels};
    }
    std::array<float, 21> before{};
    for (int pair = 0; pair < 21; ++pair)
      before[pair] = pair == unavailable ? -1 : 50 - static_cast<float>(pair);
    std::array<float, 21> costs = before;
    EXPECT_EQ(version_ == 3 ? call(2, context_, function, bytes, 1, costs.data(), 7, 3, &channels)
                            : call(2, context_, function, bytes, 1, costs.data(), 7, 3, registered,
                                   &channels),
              0);
    const auto zeroed = std::ranges::find(costs, 0.0F) - costs.begin();
    if (zeroed < 21) before[zeroed] = 0;
    EXPECT_EQ(costs, before);
    return {zeroed < 21 ? static_cast<int>(zeroed) : kUntouched, channels};
  }

  /// A C caller's types differ in name from the plugin's, which is all that this sanitizer checks.
  template <typename... Arguments>
  __attribute__((no_sanitize("undefined"))) int call(int slot, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(slots_[slot])(arguments...);
  }

  int status;

 private:
  int version_;
  void** slots_;
  void* context_ = nullptr;
};

constexpr std::pair kNothing{kUntouched, kUntouched};

TEST(Plugin, EveryVersionFollowsTheTableAndChangesNothingElse) {
  const Scratch scratch;
  const std::string table = scratch.write("t.csv",
                                          "allreduce,1024,65536,tree,ll,4,2,16\n"
                                          "allreduce,65537,1048576,nvls,simple,9,-1,-1\n"
                                          "allreduce,65537,1048576,ring,ll128,-1,-1,-1\n"
                                          "allgather,0,65536,ring,ll,2,4,32\n");
  for (int version = 2; version <= 6; ++version) {
    SCOPED_TRACE(version);
    PluginClient nccl(version, table);
    ASSERT_EQ(nccl.status, 0) << plugin_log;
    EXPECT_EQ(nccl.choose(kAllReduce, 1024), std::pair(kTreeLl, 4));
    EXPECT_EQ(nccl.choose(kAllReduce, 65536), std::pair(kTreeLl, 4));
    EXPECT_EQ(nccl.choose(kAllReduce, 65537),
              version > 2 ? std::pair(kRingLl128, kUntouched) : kNothing);
    EXPECT_EQ(nccl.choose(kAllReduce, 65537, kTreeLl), std::pair(kNvlsSimple, 9));
    EXPECT_EQ(nccl.choose(kAllReduce, 1023), kNothing);
    EXPECT_EQ(nccl.choose(kAllReduce, 1048577), kNothing);
    for (const int function : {kBroadcast, kAllGather, kSendRecv})
      EXPECT_EQ(nccl.choose(function, 2048), kNothing);
    if (version > 2) EXPECT_EQ(nccl.choose(kAllReduce, 1024, kTreeLl), kNothing);
  }
  std::size_t chunk = 512;
  EXPECT_EQ(PluginClient(6, table).call(4, nullptr, kAllReduce, std::size_t{1024}, 0, 0, 4, &chunk),
            0);
  EXPECT_EQ(chunk, 512U);
}

TEST(Plugin, ReadsTomlAndLeavesWhatARuleLeavesOpenToTheLibrary) {
  const Scratch scratch;
  const std::string table = scratch.write("t.toml", R"(version = 1
    [[rule]]
    arch = "gfx942"
    bands = [{ algo = "tree" }]
    [[rule]]
    registered = true
    bands = [{ algo = "ring", proto = "ll" }]
    [[rule]]
    otherwise = true
    bands = [{ max_per_rank = 100, algo = "direct" }, { algo = "ring" }])");
  PluginClient nccl(4, table);
  EXPECT_THAT(plugin_log, testing::HasSubstr("t.toml:2: ignored"));
  EXPECT_EQ(nccl.choose(kAllReduce, 1600), kNothing);
  EXPECT_EQ(nccl.choose(kAllReduce, 1601).first, kRingSimple);
  EXPECT_EQ(nccl.choose(kAllReduce, 1601, kRingSimple).first, kRingLl128);
  EXPECT_EQ(nccl.choose(kAllReduce, 1601, kNvlsSimple, 1).first, kRingLl);
  EXPECT_EQ(PluginClient(3, table).choose(kAllReduce, 1601).first, kRingSimple);
}

TEST(Plugin, WarnsAtTheLevelThatEachRcclCallsWarn) {
  void* rccl = dlopen(RCCL_LOGGER, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(rccl, nullptr) << dlerror();
  PluginClient plugin(4, "");
  for (const auto& [version, warn] : {std::pair(22105, 2), {22606, 2}, {22707, 3}, {23004, 3}}) {
    *static_cast<int*>(dlsym(rccl, "version_reported")) = version;
    void* context = nullptr;
    ASSERT_EQ(plugin.call(1, std::size_t{2}, std::size_t{1}, dlsym(rccl, "log_line"), &context), 0);
    EXPECT_EQ(*static_cast<int*>(dlsym(rccl, "level_logged")), warn) << version;
    plugin.call(3, context);
  }
}

TEST(Plugin, ABadTableFailsTheCommunicatorAndNoTableChangesNothing) {
  const Scratch scratch;
  EXPECT_NE(PluginClient(5, scratch.write("t.csv", "allreduce,0,9,%s%n,ll,4,2,16")).status, 0);
  EXPECT_THAT(plugin_log, testing::HasSubstr("t.csv:1: unknown algorithm '%s%n'"));
  EXPECT_NE(PluginClient(2, scratch.path("absent.csv")).status, 0);
  EXPECT_EQ(PluginClient(6, "").choose(kAllReduce, 1024), kNothing);
}

}  // namespace
}  // namespace lockstep::test
