// From the public description of a job to the library's own types, and back.
#pragma once

#include <lockstep/job.hpp>

#include "api/errors.hpp"
#include "model/machine/machine_file.hpp"
#include "tuner/select/job.hpp"

namespace lockstep {

inline tuner::Job job_of(const api::Job& job) {
  tuner::JobOptions options{.protocols = job.protocols, .type = parse<DataType>(job.type)};
  options.ask_for_algorithms(job.algorithms);
  if (job.channels != 0) options.channels = job.channels;
  const Machine machine = load_machine(job.machine);
  const auto gpus = static_cast<int>(machine.gpus.size());
  return {Topology(machine, job.nodes, job.ranks_per_node != 0 ? job.ranks_per_node : gpus),
          options.read_settings(), options};
}

inline api::Choice public_choice(Choice choice) {
  return {std::string(name_of(choice.algorithm)), std::string(name_of(choice.variant)),
          std::string(name_of(choice.protocol)), choice.channels};
}

/// Calls `body(job, collective, size)`.
template <typename Body>
auto with_job(const api::Job& job, Body body) {
  return with_standard_errors(
      [&] { return body(job_of(job), parse<Collective>(job.collective), Bytes{job.bytes}); });
}

}  // namespace lockstep
