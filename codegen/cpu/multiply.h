// The instructions of the micro-kernels in codegen/plan/micro_kernels.h.
#pragma once

#include "codegen/emit/ir.h"
#include "codegen/plan/micro_kernels.h"

namespace tracefuse::cpu {

// The sums of one register tile, as a micro-kernel holds them.
class NarrowTile {
 public:
  // The address of a row's element, or of a vector of columns' weights, at a level.
  using Address = absl::FunctionRef<ir::Value(int row_or_vector, int level)>;

  NarrowTile(const plan::MicroKernel& kernel, int rows, int vectors);

  ir::Values Zeros() const;
  // Adds the products of `steps` steps.
  void Add(Address left, Address right, int steps, ir::Values& sums) const;
  // One step of kGuardedQuads.
  void AddGuarded(Address left, Address right, ir::Value may_saturate, ir::Values& sums) const;
  // One vector for each row and vector of columns, in row-major order.
  ir::Values Finish(const ir::Values& sums) const;

 private:
  void AddWidened(Address left, Address right, int first, ir::Values& sums) const;
  void AddWords(Address left, Address right, int level, ir::Values& sums, int kept_bits = -1) const;
  void AddOctets(Address left, Address right, int level, ir::Values& sums) const;
  void AddNibbles(Address left, Address right, int steps, ir::Values& sums) const;

  const plan::MicroKernel& kernel_;
  int rows_;
  int vectors_;
  int lanes_;
};

}  // namespace tracefuse::cpu
