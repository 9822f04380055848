// Emits a stage's expressions and stores at one point of its loops, or at one vector of points.
#pragma once

#include <map>
#include <vector>

#include "codegen/ir/ir.h"
#include "codegen/plan/stage.h"

namespace tracefuse::cpu {

// Where each buffer's element 0 is, or would be if a scratch buffer held all its elements.
using Pointers = std::map<plan::BufferId, ir::Value>;

// [begin, end)
struct Range {
  ir::Value begin;
  ir::Value end;
};

// A stage's variables are bound to indices over the counters of the loops that have been opened, so
// an address is simplified again with all that is known there. That is how constant offsets become
// displacements, and how a vector access is found to be contiguous. Binding gives a copy.
class Body {
 public:
  Body(const plan::Stage& stage, const Pointers& pointers);

  const plan::Stage& stage() const { return *stage_; }

  // An index for `value`, which is in [0, extent).
  plan::Index Counter(ir::Value value, int64_t extent);
  [[nodiscard]] Body With(plan::VarId var, plan::Index index) const;
  [[nodiscard]] Body WithCounter(plan::VarId var, ir::Value value) const;
  // `var` runs from `first` across `lanes` lanes, of which only the first `active` count.
  [[nodiscard]] Body WithLanes(plan::VarId var, const plan::Index& first, int lanes,
                               int active) const;
  [[nodiscard]] Body WithAccumulator(ir::Value sum) const;

  // A scalar where the value is the same in all lanes.
  ir::Value Evaluate(plan::ExprId id);
  ir::Value Evaluate(const plan::Index& index);
  // The address of the first lane.
  ir::Value Address(plan::BufferId buffer, DType dtype, const plan::Index& index);
  void EmitStores();

  // Opens a loop over `range` of `var`, a vector of `lanes` at a time, and carries values through
  // it. The range starts on a whole vector, and ends on one or at the extent.
  using Iteration = absl::FunctionRef<ir::Values(Body, const ir::Values&)>;
  ir::Values Loop(plan::VarId var, Range range, int lanes, const ir::Values& initial,
                  Iteration iteration) const;

 private:
  // A pointer, and how the lanes lie from it: evenly, or at `offsets`.
  struct Access {
    ir::Value pointer;
    std::optional<int64_t> stride;
    plan::Index offsets;
  };

  plan::VarId lane_var() const { return static_cast<plan::VarId>(stage_->vars.size()); }
  plan::Index Bound(const plan::Index& index) const;
  ir::Value ValueOf(plan::VarId var, DType dtype);
  bool Varies(const plan::Index& bound);
  ir::Value EmitIndex(const plan::Index& bound, DType dtype);
  Access Locate(plan::BufferId buffer, DType dtype, const plan::Index& index);
  void PrefetchAhead(plan::BufferId buffer, DType dtype, const Access& access) const;
  ir::Value LanePointers(const Access& access, DType dtype);
  ir::Value Mask(ir::Value guard) const;
  ir::Value LoadFirst(ir::Value pointer, DType dtype, int count, int lanes) const;

  ir::Value EmitExpr(const plan::Expr& expr);
  ir::Value EmitInRange(const plan::Expr& test);
  ir::Value EmitLoad(const plan::Expr& load);
  ir::Value EmitOp(const plan::Expr& op);
  ir::Value Accumulate(Combiner combiner, ir::Value total, plan::ExprId term);
  ir::Value EmitReduce(const plan::Expr& reduce, size_t level, ir::Value total);
  void EmitStore(const plan::Store& store);

  const plan::Stage* stage_;
  const Pointers* pointers_;
  std::map<plan::VarId, plan::Index> bindings_;
  std::vector<ir::Value> counters_;  // Their variables follow lane_var().
  int lanes_ = 1;
  int active_ = 1;
  ir::Value accumulator_;
  std::map<plan::ExprId, ir::Value> emitted_;
};

}  // namespace tracefuse::cpu
