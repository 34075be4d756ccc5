#include "bench/participant.hpp"

#include <unistd.h>

#include "backend/hip/gpu_device.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::bench {
namespace {

std::shared_ptr<backend::Device> device_for(const tuner::Settings& settings, int local_rank) {
  if (settings.backend == tuner::BackendKind::gpu) {
    if (backend::gpu_count() == 0) throw BadInput("no GPU was found: try --backend cpu");
    backend::choose_gpu(local_rank % backend::gpu_count());
  }
  return runtime::open_device(settings);
}

}  // namespace

void Setup::force(Choice choice, std::optional<int> channels) {
  options = options.forcing(choice);
  options.channels = channels;
  settings = options.applied_to(std::move(settings));
}

Participant::Participant(const Setup& setup, const Library& library, runtime::Mesh& mesh,
                         int local_rank)
    : setup_(setup),
      library_(library),
      mesh_(mesh),
      device_(device_for(setup.settings, local_rank)),
      stream_(device_->info().is_gpu() || setup.graph || setup.host_time ? device_->create_stream()
                                                                         : nullptr),
      fp8_fnuz_(preset_for_arch(device_->info().arch).capabilities.fp8_fnuz),
      seed_(from_first_rank(runtime::random_secret()[0])) {}

Participant::~Participant() {
  if (comm_ != nullptr) library_.abort(comm_);
}

std::map<runtime::Name, int> Participant::ranks_by_host() const {
  std::map<runtime::Name, int> hosts;
  for (int rank = 0; rank < mesh_.ranks(); ++rank) ++hosts[mesh_.member(Rank{rank}).host];
  return hosts;
}

void Participant::allocate_image(Bytes size) {
  const int neighbours = ranks_by_host().at(mesh_.member(mesh_.rank()).host);
  const Bytes memory = Bytes{std::uint64_t(getpagesize())} * sysconf(_SC_PHYS_PAGES);
  if (size > memory / neighbours) {
    throw BadInput("{} ranks need {} of host memory each, and there is {}: lower the size",
                   neighbours, approximate_size(size), approximate_size(memory));
  }
  if (!setup_.options.registered) {
    image_ = device_->allocate(size, backend::MemoryKind::device);
    return;
  }
  if (library_.register_window == nullptr) {
    throw BadInput("--registered: the library has no windows");
  }
  void* start = nullptr;
  library_.check(library_.allocate(&start, size.count));
  image_ = {
      .device = static_cast<std::byte*>(start), .size = size, .owner = {start, library_.free}};
}

void Participant::open(Bytes image_bytes) {
  allocate_image(round_up(image_bytes, 4_KiB));
  const bool first = mesh_.rank() == Rank{0};
  if (setup_.library.empty()) {
    // Not through ncclCommInitRank, which would know nothing of the flags.
    const runtime::Address local{mesh_.member(mesh_.rank()).address.ip};
    const auto job = from_first_rank(first ? runtime::open_rendezvous(local) : runtime::JobId{});
    comm_ = runtime::open_handle({job, mesh_.rank(), mesh_.ranks(), setup_.settings, device_});
  } else {
    ncclUniqueId id{};
    if (first) library_.check(library_.get_unique_id(&id));
    library_.check(
        library_.init_rank(&comm_, mesh_.ranks(), from_first_rank(id), index(mesh_.rank())));
  }
  if (!setup_.options.registered) return;
  library_.check(library_.register_window(comm_, image_.device, image_.size.count, &window_,
                                          NCCL_WIN_COLL_SYMMETRIC));
}

void Participant::close() {
  // Freeing GPU memory waits for the peers' kernels, and may keep a late peer from launching its
  // own.
  mesh_.barrier("ending the run");
  library_.check(library_.destroy(std::exchange(comm_, nullptr)));
}

check::Trial Participant::trial(const Call& call, check::BufferPlacement placement,
                                std::uint64_t salt) const {
  return {{call, mesh_.ranks(), mesh_.rank(), hash_of(seed_, salt), fp8_fnuz_}, placement};
}

client::LibraryCall Participant::call_of(const check::Trial& trial) const {
  const client::LibraryCall::Operands operands{image_.on_device<std::byte>(trial.input_offset()),
                                               image_.on_device<std::byte>(trial.output_offset()),
                                               check::scalar_of(trial.pattern()), stream()};
  return {library_, comm_, trial.pattern().call, mesh_.ranks(), mesh_.rank(), operands};
}

Choice Participant::choice_of(Call call) const {
  const auto communicator = runtime::communicator_of(comm_);
  call.registered = setup_.options.registered && runtime::can_use_windows(call.collective);
  if (communicator->selector().has_schedule_for(call))
    call.in_place = setup_.options.runs_in_place(setup_.settings) ? InPlace::yes : InPlace::no;
  Choice choice = communicator->selector().select(call, mesh_.rank());
  choice.channels = channels_used(communicator->topology(), call, choice);
  return choice;
}

MakeCall Participant::repeated(const MakeCall& make_call, int times) {
  const auto make_calls = [&make_call, times] {
    for (int i = 0; i < times; ++i) make_call();
  };
  if (!setup_.graph) return make_calls;
  device_->begin_capture(stream());
  make_calls();
  return [this, graph = device_->end_capture(stream())] { device_->replay(graph, stream()); };
}

void Participant::finish_calls() {
  device_->synchronize(stream());
  ncclResult_t error = ncclSuccess;
  library_.check(library_.async_error(comm_, &error));
  library_.check(error);
}

check::TrialResult Participant::checked(const MakeCall& make_call, const check::Trial& trial) {
  const Bytes size = trial.image_bytes();
  const bool staged = device_->info().is_gpu();
  if (staged) staging_.resize(size.count);
  const std::span<std::byte> image(staged ? staging_.data() : image_.device, size.count);
  trial.fill(image);
  if (staged) device_->copy_now({image_.device, image.data(), size});
  const MakeCall call = repeated(make_call, 1);
  mesh_.barrier("starting to check");
  call();
  finish_calls();
  if (staged) device_->copy_now({image.data(), image_.device, size});
  return trial.check(image);
}

}  // namespace lockstep::bench
