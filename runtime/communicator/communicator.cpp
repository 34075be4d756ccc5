#include "runtime/communicator/communicator.hpp"

#include <limits>

#include "model/algorithms/planner.hpp"
#include "runtime/common/errors.hpp"
#include "runtime/launch/message_order.hpp"
#include "runtime/proxy/proxy.hpp"

namespace lockstep::runtime {
namespace {

static_assert(kMaxCallsPerPlan <= kernels::kMaxBindings);

constexpr std::chrono::microseconds kSettlePoll{100};
constexpr std::uint64_t kEveryCall = std::numeric_limits<std::uint64_t>::max();
constexpr std::chrono::seconds kLingerTime{1};

std::shared_ptr<Mesh> mesh_for(const Admission& admission) {
  if (admission.mesh) return admission.mesh;
  return std::make_shared<Mesh>(admission.job, admission.rank, admission.ranks,
                                admission.mesh_options());
}

}  // namespace

MeshOptions Admission::mesh_options() const {
  MeshOptions options = runtime::mesh_options(settings);
  options.wait_limit.stop = stop.get_token();
  options.founding = true;
  return options;
}

Communicator::Communicator(Admission admission)
    : log_(admission.settings.open_log()),
      device_(admission.device),
      shared_mesh_(mesh_for(admission)),
      mesh_(*shared_mesh_),
      job_(survey_job(mesh_, *device_, admission.settings, log_)),
      selector_(job_.topology, std::move(admission.settings)),
      monitor_(*device_, job_.topology, rank()),
      calls_(ranks()),
      observer_(monitor_, calls_, /*always_closely=*/!settings().dump_file.empty()),
      recorder_({mesh_, job_.number, calls_, observer_, settings().dump_file, log_}),
      watchdog_(mesh_, monitor_, calls_, observer_,
                [this](const Verdict& verdict) { on_failure(verdict); }),
      remote_(open_remote_fifos()),
      loader_(mesh_, *device_, job_, remote_.get()),
      plans_(loader_, monitor_, [this](std::span<const Call> group) { return plan(group); }),
      windows_(mesh_, *device_, job_),
      one_sided_({mesh_, *device_, job_, settings(), log_, monitor_,
                  [this](std::string diagnosis) { watchdog_.report(std::move(diagnosis)); }},
                 windows_),
      order_(*device_),
      registrations_(remote_.get()),
      arguments_{.context = monitor_.context()} {
  mesh_.barrier("creating a communicator");
  mesh_.end_founding();
  log_.info(Subsystem::init, "rank {} of {} on {} ({}), node {} of {}, machine {}", rank(), ranks(),
            device_->info().name, device_->info().arch, topology().place(rank()).node,
            topology().nodes(), topology().machine().name);
}

Communicator::~Communicator() { recorder_.dump(); }

std::unique_ptr<RemoteFifos> Communicator::open_remote_fifos() {
  if (topology().nodes() == 1) return nullptr;
  return std::make_unique<Proxy>(
      Proxy::Surroundings{mesh_, *device_, topology(), *job_.network, settings(),
                          monitor_.status()},
      log_, [this](std::string diagnosis) { watchdog_.report(std::move(diagnosis)); });
}

std::vector<Plan> Communicator::plan(std::span<const Call> group) const {
  std::vector<Call> calls(group.begin(), group.end());
  std::vector<Choice> choices;
  for (Call& call : calls) {
    const Choice choice = choices.emplace_back(selector_.select(call, rank()));
    if (log_.enabled(LogLevel::info, Subsystem::tuning)) {
      log_.info(Subsystem::tuning, "{}: {} {} on {} channels", describe(signature_of(call)),
                choice.algorithm, choice.protocol, channels_used(topology(), call, choice));
    }
    if (const auto warning = tuner::unheeded_setting(settings(), call.collective, choice)) {
      log_.announce(LogLevel::warn, *warning);
    }
  }
  return one_sided::cut_at_engines(plan_group(topology(), calls, choices, rank()));
}

void Communicator::bind(Call& call, kernels::Binding& binding) const {
  binding.signature = signature_of(call);
  // In windows, a rank writes its peers' outputs, and it does not know their biases.
  if (binding.bias == nullptr) windows_.bind(call, binding);
  // A schedule may write an output many times, and a bias would be added each time.
  if (!settings().schedules().empty() && binding.bias == nullptr &&
      selector_.has_schedule_for(call)) {
    const std::optional<Overlay> overlay = in_place_overlay(call, rank());
    const auto start_of = [](const std::byte* buffer, Bytes offset) {
      return reinterpret_cast<std::uintptr_t>(buffer) - offset.count;
    };
    const bool in_place = overlay && start_of(binding.input, overlay->input) ==
                                         start_of(binding.output, overlay->output);
    call.in_place = in_place ? InPlace::yes : InPlace::no;
    if (in_place) binding.signature.detail |= kInPlaceMark;
  }
  if (remote_ == nullptr) return;
  if (remote_->reaches(binding.input, input_bytes(call, ranks(), rank()))) {
    binding.nic_registered |= kernels::kInputOnNic;
  }
  if (remote_->reaches(binding.output, output_bytes(call, ranks(), rank()))) {
    binding.nic_registered |= kernels::kOutputOnNic;
  }
}

/// A peer may need this group's puts before it can join its other calls, and those calls before it
/// signals. So they run just ahead of the first wait.
void Communicator::prepare_one_sided(Batch& batch) {
  const std::span<const OneSidedRequest> requests = batch.one_sided();
  const auto is_wait = [](const OneSidedRequest& request) { return request.awaited > 0; };
  const auto cut = batch.calls().empty() ? requests.end() : std::ranges::find_if(requests, is_wait);
  try {
    before_launches_ = one_sided_.prepare({requests.begin(), cut}, capture_.has_value());
    after_launches_ = one_sided_.prepare({cut, requests.end()}, capture_.has_value());
  } catch (const Failure& failure) {
    watchdog_.fail(fmt::format("cannot connect a one-sided call: {}", failure.what()));
  }
}

CallProgress::Way Communicator::way_of(const Batch& batch) const {
  if (capture_) return CallProgress::Way::graph;
  const bool direct = !device_->info().is_gpu() && batch.streams().front() == nullptr;
  return direct ? CallProgress::Way::direct : CallProgress::Way::stream;
}

void Communicator::prepare(Batch& batch) {
  check();
  if (finalized_) throw Misuse("the communicator has been finalized");
  if (suspended_) throw Misuse("the communicator is suspended: ncclCommResume must come first");
  in_call_ = true;
  capture_ = device_->capture_of(batch.streams().front());
  for (const backend::Stream stream : batch.streams().subspan(1)) {
    if (device_->capture_of(stream) != capture_) {
      throw Misuse("a group's streams must all be in one graph capture, or all in none");
    }
  }

  tidy_registrations(/*may_release=*/!capture_);
  prepare_one_sided(batch);
  const CallProgress::Way way = way_of(batch);
  if (way != CallProgress::Way::direct) observer_.expect_launches();
  mark_dependent_messages(batch.calls(), batch.bindings(), ranks(), rank());
  for (std::size_t i = 0; i < batch.calls().size(); ++i) {
    Call& call = batch.calls()[i];
    kernels::Binding& binding = batch.bindings()[i];
    bind(call, binding);
    const std::uint64_t number = calls_.add(call, binding.signature, way);
    if (i == 0) arguments_.ticket = number;
    if (log_.enabled(LogLevel::info, Subsystem::coll)) {
      log_.info(Subsystem::coll, "rank {}, call {}: {}", rank(), number,
                describe(binding.signature));
    }
    if (moves_plain_bytes(call.collective)) {
      forget_type(call);
      binding.signature = signature_of(call);
    }
    if (call.collective != Collective::sendrecv) stamp(binding.signature, calls_.collectives());
  }
  try {
    prepared_ = &plans_.launches_for(batch.calls(), arguments_.ticket, capture_.has_value());
  } catch (const Failure& failure) {
    watchdog_.fail(fmt::format("cannot connect call {} ({}): {}", arguments_.ticket,
                               describe(batch.bindings().front().signature), failure.what()));
  }
}

void Communicator::launch(Batch& batch) {
  if (prepared_->empty() && batch.one_sided().empty()) return;
  watchdog_.expect_work();
  order_.begin(batch.streams(), capture_);
  one_sided_.launch(before_launches_, batch.streams().front());
  for (const std::shared_ptr<const LoadedPlan>& loaded : *prepared_) {
    if (loaded->plan.loops.front().on_engines) {
      one_sided_.copy(loaded->plan, loaded->calls.front(),
                      batch.bindings()[loaded->plan.calls.front()], batch.streams().front(),
                      capture_.has_value());
      continue;
    }
    arguments_.plan = loaded->id;
    arguments_.calls = 0;
    for (const int call : loaded->plan.calls) {
      arguments_.bindings[arguments_.calls++] = batch.bindings()[call];
    }
    loaded->on_device.complete(arguments_, topology().capabilities().threads, device_->info().wave);
    if (remote_ != nullptr) remote_->expect_launch(capture_.has_value());
    device_->launch(arguments_, batch.streams().front());
  }
  one_sided_.launch(after_launches_, batch.streams().front());
  order_.end(batch.streams());
}

void Communicator::complete(const Batch& batch) {
  for (const backend::Stream stream : batch.streams()) device_->flush(stream);
  in_call_ = false;
  check();
  if (way_of(batch) == CallProgress::Way::direct) {
    calls_.end_before(kEveryCall, CallProgress::Way::direct, wall_time());
  }
}

void Communicator::set_up(const std::function<void()>& step) {
  mesh_.set_setting_up(true);
  const auto leave = [](Mesh* mesh) { mesh->set_setting_up(false); };
  const std::unique_ptr<Mesh, decltype(leave)> leaving(&mesh_, leave);
  try {
    step();
  } catch (const PeerFailure& failure) {
    if (mesh_.wait_limit().stop.stop_requested()) throw;
    watchdog_.fail_setup(failure.what());
  }
}

void Communicator::register_window(const std::shared_ptr<SymmetricWindow>& window, std::byte* start,
                                   Bytes size, bool for_collectives) {
  check();
  tidy_registrations(/*may_release=*/false);
  set_up([&] {
    windows_.add(window, start, size, for_collectives && settings().win_enable);
    window->registration = registrations_.add(start, size, /*for_nics=*/true);
    one_sided_.add_window(*window);
  });
  log_.info(Subsystem::reg, "window {} of {}: collectives {} it in place", window->number,
            readable(size), window->for_collectives ? "can use" : "cannot use");
}

void Communicator::deregister_window(const void* handle) {
  windows_.retire(handle);
  if (!in_call_ && order_.idle()) release_windows();
}

void Communicator::release_windows() {
  for (const SymmetricWindow& window : windows_.release_retired()) {
    if (window.registration != nullptr) registrations_.remove(window.registration);
    one_sided_.remove_window(window);
  }
}

/// It comes before every use of a registration, so that none is used whose memory has been freed.
void Communicator::tidy_registrations(bool may_release) {
  if (const std::uint64_t frees = user_frees(); std::exchange(frees_seen_, frees) != frees) {
    windows_.retire_freed();
    registrations_.withdraw_freed();
  }
  if (may_release && windows_.has_retired() && order_.idle()) release_windows();
}

void* Communicator::register_buffer(std::byte* start, Bytes size) {
  tidy_registrations(/*may_release=*/false);
  return registrations_.add(start, size, settings().local_register);
}

void Communicator::suspend() {
  if (suspended_) throw Misuse("the communicator is suspended already");
  settle();
  check();
  suspended_ = true;
}

void Communicator::resume() {
  if (!std::exchange(suspended_, false)) throw Misuse("the communicator is not suspended");
}

/// The watchdog bounds a launch that has started. This bounds one that its stream never reaches.
void Communicator::settle() {
  std::uint64_t finished = 0;
  auto since = std::chrono::steady_clock::now();
  while (!order_.idle()) {
    const auto now = std::chrono::steady_clock::now();
    const std::uint64_t latest = kernels::load_acquire(monitor_.status().finished);
    if (std::exchange(finished, latest) != latest || !monitor_.waits().empty()) since = now;
    if (now - since > settings().timeout) {
      watchdog_.fail(fmt::format("{} has calls that its stream has not run in {} ms",
                                 mesh_.describe(rank()), settings().timeout.count()));
    }
    std::this_thread::sleep_for(kSettlePoll);
  }
  if (monitor_.aborted()) return;
  observer_.note_idle();
  if (remote_ != nullptr) remote_->drain();
}

void Communicator::linger() {
  // A rank that is stalled leaves at once.
  if (remote_ == nullptr || monitor_.aborted() || !monitor_.waits().empty()) return;
  remote_->linger(kLingerTime);
}

void Communicator::finalize() {
  finalized_ = true;
  settle();
  if (!monitor_.aborted()) watchdog_.audit();
  check();
}

void Communicator::on_failure(const Verdict& verdict) {
  // On a GPU the calls have returned long ago, and the program may never ask.
  log_.announce(LogLevel::error, verdict.text);
  recorder_.note_failure(verdict.text);
  recorder_.dump();
}

}  // namespace lockstep::runtime
