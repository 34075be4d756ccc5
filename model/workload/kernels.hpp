// Computation stated as work rather than as time, so that any machine can price it. Each kernel
// takes the longer of its arithmetic and its memory traffic; docs/training.md has the formulas.
#pragma once

#include <variant>

#include "base/time.hpp"
#include "model/kinds.hpp"
#include "model/machine/machine.hpp"

namespace lockstep {

/// `batch` products of a rows x depth matrix and a depth x columns one.
struct MatmulKernel {
  double rows;
  double columns;
  double depth;
  double batch = 1;
  DataType type = DataType::bfloat16;  ///< of the operands
};

/// Fused attention, which never stores its scores. `heads` counts those of the whole batch.
struct AttentionKernel {
  double heads;
  double queries;
  double keys;
  double width;  ///< the mean of a key's and a value's
  bool causal = false;
  bool backward = false;
};

/// One that only moves data, such as a norm or a sum.
struct MemoryKernel {
  double bytes;             ///< read and written
  bool of_weights = false;  ///< or of their gradients, which have a factor of their own
};

using ComputeKernel = std::variant<MatmulKernel, AttentionKernel, MemoryKernel>;

/// Adds up the time of kernels that run one after another.
class KernelQueue {
 public:
  KernelQueue(const ComputeFigures& figures, Rate memory_rate)
      : figures_(figures), bytes_per_us_(memory_rate.bytes_per_s / 1e6) {}

  void add(const ComputeKernel& kernel, double times = 1);
  /// One kernel whose work is divided among that many launches.
  void add_in_parts(const ComputeKernel& kernel, int parts);

  /// The host issues kernels while earlier ones run, so the slower of the two sets the pace. Short
  /// and long kernels alternate, which rounds off the corner.
  Time time() const;

 private:
  double us_of(const MatmulKernel& product) const;
  double us_of(const AttentionKernel& attention) const;
  double us_of(const MemoryKernel& traffic) const;
  double tflops_for(DataType type) const;

  const ComputeFigures& figures_;
  double bytes_per_us_;
  double gpu_us_ = 0;
  double launches_ = 0;
};

/// The machine's own, or else those of the preset for its architecture. Throws BadInput if there
/// are none.
ComputeFigures compute_figures_of(const Machine& machine);

}  // namespace lockstep
