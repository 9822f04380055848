// Emits a stage's expressions and stores at one point of its loops, or at one vector of points.
#pragma once

#include <map>
#include <vector>

#include "codegen/emit/ir.h"
#include "codegen/plan/stage.h"

namespace tracefuse::ir {

// Where each buffer's element 0 is, or would be if a scratch buffer held all its elements.
using Pointers = std::map<plan::BufferId, Value>;

// [begin, end)
struct Range {
  Value begin;
  Value end;
};

// A stage's variables are bound to indices over the counters of the loops that have been opened, so
// an address is simplified again with all that is known there. That is how constant offsets become
// displacements, and how a vector access is found to be contiguous. Binding gives a copy.
class Body {
 public:
  Body(const plan::Stage& stage, const Pointers& pointers);

  const plan::Stage& stage() const { return *stage_; }
  int lanes() const { return lanes_; }
  bool has_all_lanes() const { return active_ == lanes_; }

  // An index for `value`, which is in [0, extent).
  plan::Index Counter(Value value, int64_t extent);
  [[nodiscard]] Body With(plan::VarId var, plan::Index index) const;
  [[nodiscard]] Body WithCounter(plan::VarId var, Value value) const;
  // `var` runs from `first` across `lanes` lanes, of which only the first `active` count.
  [[nodiscard]] Body WithLanes(plan::VarId var, const plan::Index& first, int lanes,
                               int active) const;
  [[nodiscard]] Body WithAccumulator(Value sum) const;
  // For an expression that the caller has computed.
  [[nodiscard]] Body WithValue(plan::ExprId id, Value value) const;

  // A scalar where the value is the same in all lanes.
  Value Evaluate(plan::ExprId id);
  Value Evaluate(const plan::Index& index);
  // The address of the first lane.
  Value Address(plan::BufferId buffer, DType dtype, const plan::Index& index);
  Value Accumulate(Combiner combiner, Value total, plan::ExprId term);
  void EmitStores();
  // Runs `emit` under the stage's condition, if it has one.
  void IfStageRuns(absl::FunctionRef<void()> emit) const;
  // For a power of two of vectors, in a stage without reductions. Each dear op is computed on all
  // of them at once, so that their long chains of instructions are interleaved.
  static void EmitStoresTogether(std::vector<Body> bodies);
  // For vectors of one store without a guard, whose lanes take turns in one run of memory.
  static void EmitStoresInterleaved(std::vector<Body> bodies);

  // Opens a loop over `range` of `var`, a vector of `lanes` at a time, and carries values through
  // it. The range starts on a whole vector, and ends on one or at the extent. A loop that sums over
  // its whole extent may have a `sum_block`, as codegen/emit/sums.h gives it. It ends early
  // where the stage's limits allow.
  using Iteration = absl::FunctionRef<Values(Body, const Values&)>;
  Values Loop(plan::VarId var, Range range, int lanes, const Values& initial, Iteration iteration,
              int64_t sum_block = 0) const;

 private:
  // A pointer, and how the lanes lie from it: evenly, or at `offsets`.
  struct Access {
    Value pointer;
    std::optional<int64_t> stride;
    plan::Index offsets;
    bool is_aligned = false;  // Whether a GPU can move the whole vector at once.
  };

  plan::VarId lane_var() const { return static_cast<plan::VarId>(stage_->vars.size()); }
  plan::Index Bound(const plan::Index& index) const;
  Value ValueOf(plan::VarId var, DType dtype);
  bool Varies(const plan::Index& bound);
  Value EmitIndex(const plan::Index& bound, DType dtype);
  Access Locate(plan::BufferId buffer, DType dtype, const plan::Index& index);
  void PrefetchAhead(plan::BufferId buffer, DType dtype, const Access& access) const;
  void PrefetchLanes(Value pointer, DType dtype) const;
  Value LanePointers(const Access& access, DType dtype);
  Value Mask(Value guard) const;
  Value LoadStrided(const Access& access, DType dtype, Value guard = {}) const;
  Value LoadFirst(Value pointer, DType dtype, int count, int lanes) const;

  Value EmitExpr(const plan::Expr& expr);
  Value EmitInRange(const plan::Expr& test);
  Value EmitLoad(const plan::Expr& load);
  Value EmitOp(const plan::Expr& op);
  Value EmitReduce(const plan::Expr& reduce, DimsView blocks, Value total);
  void EmitStore(const plan::Store& store);

  const plan::Stage* stage_;
  const Pointers* pointers_;
  std::map<plan::VarId, plan::Index> bindings_;
  std::vector<Value> counters_;  // Their variables follow lane_var().
  int lanes_ = 1;
  int active_ = 1;
  Value accumulator_;
  std::map<plan::ExprId, Value> emitted_;
};

}  // namespace tracefuse::ir
