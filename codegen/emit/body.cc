#include "codegen/emit/body.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "codegen/emit/elementwise.h"
#include "codegen/emit/lookup.h"
#include "codegen/emit/needed.h"
#include "codegen/emit/sums.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::ir {
namespace {

using plan::Expr;
using plan::ExprId;
using plan::Index;
using plan::kNone;
using plan::VarId;

DType UnsignedOf(DType dtype) { return dtype == DType::kInt32 ? DType::kUInt32 : DType::kUInt64; }

// Narrow lanes are cheaper, if they hold the index and all its numerators with room to spare.
DType LaneDType(const Index& index) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max() / 2;
  const plan::Interval range = index.range();
  bool fits = range.min > -kLimit && range.max < kLimit;
  for (const Index::Term& term : index.terms()) {
    fits &= !term.numerator || (term.bound < kLimit && LaneDType(*term.numerator) == DType::kInt32);
  }
  return fits ? DType::kInt32 : DType::kInt64;
}

// A GPU's registers have 32 bits, so there a scalar index is narrowed too.
DType IndexDType(const Index& index, bool varies) {
  return varies || CurrentTarget().IsGpu() ? LaneDType(index) : kIndex;
}

// Whether a vector at `index`, which holds the lanes' variable once, begins at a multiple of them.
bool IsAligned(const Index& index, VarId lane_var, int lanes) {
  return index.constant() % lanes == 0 &&
         std::ranges::all_of(index.terms(), [&](const Index::Term& term) {
           return term.var == lane_var || term.coefficient % lanes == 0;
         });
}

// Without mask registers, a masked load of narrow numbers goes lane by lane, and so may any masked
// store. Most vectors lie wholly inside their bounds, so it pays to test for that.
bool AvoidsMasks() { return !CurrentTarget().has_masks && !CurrentTarget().IsGpu(); }

Value LoadMasked(Value pointer, DType dtype, Value mask) {
  const int lanes = mask.lanes();
  if (CurrentTarget().IsGpu()) return Load(pointer, dtype, lanes, mask);
  if (dtype == DType::kBool) return LoadMasked(pointer, DType::kUInt8, mask) != 0;
  const Value zero = Broadcast(FromBits(dtype, 0), lanes);
  // With no lane to load, the address may be on no page, which takes x86 very long to find
  // harmless.
  const auto load_some = [&] {
    return IfElse(AnyLane(mask), [&] { return Load(pointer, dtype, lanes, mask); }, zero);
  };
  if (!AvoidsMasks() || (SizeOf(dtype) >= 4 && CurrentTarget().vector_bytes >= 32))
    return load_some();
  return Either(~AllLanes(mask), {zero}, [&](bool is_partial, const Values&) {
    return Values{is_partial ? load_some() : Load(pointer, dtype, lanes)};
  })[0];
}

void StoreMasked(Value pointer, Value value, Value mask) {
  if (!AvoidsMasks()) return Store(pointer, value, mask);
  const Value is_partial = ~AllLanes(mask);
  If(is_partial, [&] { Store(pointer, value, mask); });
  If(~is_partial, [&] { Store(pointer, value); });
}

Dims BlocksOf(const plan::Stage& stage, const Expr& reduce) {
  Dims trips;
  for (VarId var : reduce.vars) {
    trips.push_back(plan::CeilDiv(stage.extent(var), var == reduce.vector_var ? reduce.lanes : 1));
  }
  if (reduce.combiner != Combiner::kAdd) return Dims(trips.size(), 0);
  return SumBlocks(reduce.dtype, trips, 1, plan::kLongestReductionRun);
}

}  // namespace

Body::Body(const plan::Stage& stage, const Pointers& pointers)
    : stage_(&stage), pointers_(&pointers) {
  for (ExprId id = 0; id < stage.exprs.size(); ++id) {
    if (stage.exprs[id].is_size) Evaluate(id);
  }
}

Index Body::Counter(Value value, int64_t extent) {
  if (!value.is_emitted()) return value.integer();
  counters_.push_back(value);
  return Index::Var(lane_var() + static_cast<VarId>(counters_.size()), extent);
}

Body Body::With(VarId var, Index index) const {
  Body inner = *this;
  inner.bindings_[var] = std::move(index);
  return inner;
}

Body Body::WithCounter(VarId var, Value value) const {
  Body inner = *this;
  inner.bindings_[var] = inner.Counter(value, stage_->extent(var));
  return inner;
}

Body Body::WithLanes(VarId var, const Index& first, int lanes, int active) const {
  Body inner = With(var, first + Index::Var(lane_var(), active));
  inner.lanes_ = lanes;
  inner.active_ = active;
  return inner;
}

Body Body::WithAccumulator(Value sum) const {
  Body inner = *this;
  inner.accumulator_ = sum;
  return inner;
}

Body Body::WithValue(ExprId id, Value value) const {
  Body inner = *this;
  inner.emitted_[id] = value;
  return inner;
}

Values Body::Loop(VarId var, Range range, int lanes, const Values& initial, Iteration iteration,
                  int64_t sum_block) const {
  const int64_t extent = stage_->extent(var);
  const Needed needed(*this, var);
  // The last, partial vector of a reduction is always taken, and its terms are masked.
  const Range whole = range;
  if (!needed.is_all()) range.end = Min(range.end, (needed.End() + (lanes - 1)) / lanes * lanes);
  const auto repeat = [&](Value begin, Value end, const auto& trip) {
    return sum_block > 0 ? ForSum(end, extent / lanes, sum_block, initial, trip)
                         : For(begin, end, initial, trip);
  };
  if (lanes == 1) {
    return repeat(range.begin, range.end, [&](Value i, const Values& carried) {
      if (!carried.empty() || needed.is_all()) return iteration(WithCounter(var, i), carried);
      needed.IfHas(i, [&] { iteration(WithCounter(var, i), {}); });
      return Values();
    });
  }
  const auto in_vectors = [&](Value bound) -> Value {
    if (!bound.is_emitted()) return bound.integer() / lanes;
    return bound >> std::countr_zero<unsigned>(lanes);
  };
  Values values = initial;
  if (extent >= lanes) {
    const Value first = in_vectors(range.begin);
    values = repeat(first, in_vectors(range.end), [&](Value i, const Values& carried) {
      Body inner = *this;
      const Index start = inner.Counter(i, extent / lanes) * lanes;
      return iteration(inner.WithLanes(var, start, lanes, lanes), carried);
    });
  }
  const int rest = static_cast<int>(extent % lanes);
  if (rest == 0) return values;
  // Carried vectors keep their width.
  const int tail_lanes = initial.empty() ? static_cast<int>(std::bit_ceil<unsigned>(rest)) : lanes;
  const Body tail = WithLanes(var, extent - rest, tail_lanes, rest);
  if (!initial.empty()) range = whole;
  if (!range.end.is_emitted())
    return range.end.integer() == extent ? iteration(tail, values) : values;
  const Value reaches_end = range.end == extent;
  If(reaches_end & (range.begin < extent), [&] { iteration(tail, {}); });
  return {};
}

Index Body::Bound(const Index& index) const {
  return index.Substitute([&](VarId var) -> std::optional<Index> {
    const auto found = bindings_.find(var);
    if (found == bindings_.end()) return std::nullopt;
    return found->second;
  });
}

Value Body::ValueOf(VarId var, DType dtype) {
  if (var == lane_var()) return LaneNumbers(dtype, lanes_);
  if (var > lane_var()) return Cast(counters_[var - lane_var() - 1], dtype);
  const Value raw = Evaluate(stage_->vars[var].source);
  const int64_t last = stage_->extent(var) - 1;
  const bool fits = last <= std::numeric_limits<int32_t>::max();
  return Cast(Clamp(fits ? raw : Cast(raw, kIndex), 0, last), dtype);
}

bool Body::Varies(const Index& bound) {
  bool varies = false;
  bound.ForEachVar([&](VarId var) {
    varies |=
        var == lane_var() || (var < lane_var() && Evaluate(stage_->vars[var].source).is_vector());
  });
  return varies;
}

Value Body::EmitIndex(const Index& bound, DType dtype) {
  Value scalars;
  Value vectors;
  const auto add = [&](Value term) {
    Value& sum = term.is_vector() ? vectors : scalars;
    sum = sum.is_emitted() ? sum + term : term;
  };
  for (const Index::Term& term : bound.terms()) {
    Value atom;
    if (term.numerator) {
      // Shifting the numerator above zero lets an unsigned division round down.
      const int64_t shift =
          plan::CeilDiv(std::max<int64_t>(-term.numerator->range().min, 0), term.bound);
      const Value numerator = EmitIndex(*term.numerator + shift * term.bound, dtype);
      atom = Bitcast(Bitcast(numerator, UnsignedOf(dtype)) / term.bound, dtype);
      if (shift != 0) atom = atom - shift;
    } else {
      atom = ValueOf(term.var, dtype);
    }
    add(term.coefficient == 1 ? atom : atom * term.coefficient);
  }
  if (bound.constant() != 0 || bound.is_constant()) add(Constant(dtype, bound.constant()));
  if (scalars.is_emitted() && vectors.is_emitted()) return vectors + scalars;
  return scalars.is_emitted() ? scalars : vectors;
}

Value Body::Evaluate(const Index& index) {
  const Index bound = Bound(index);
  return EmitIndex(bound, IndexDType(bound, Varies(bound)));
}

Body::Access Body::Locate(plan::BufferId buffer, DType dtype, const Index& index) {
  const Index bound = Bound(index);
  // One offset for each loop, outermost first, so that each can be hoisted as far as it may go.
  std::map<VarId, Index> by_loop;
  Access access{pointers_->at(buffer)};
  for (const Index::Term& term : bound.terms()) {
    const Index part(term);
    VarId innermost = 0;
    part.ForEachVar([&](VarId var) { innermost = std::max(innermost, var); });
    Index& sum = Varies(part) ? access.offsets : by_loop[innermost];
    sum = sum + part;
  }
  for (const auto& [loop, part] : by_loop) {
    access.pointer = Offset(access.pointer, dtype, EmitIndex(part, IndexDType(part, false)));
  }
  access.pointer = Offset(access.pointer, dtype, bound.constant());
  access.stride = access.offsets.Stride(lane_var());
  if (access.stride && access.offsets != Index::Var(lane_var(), active_) * *access.stride) {
    access.stride.reset();
  }
  access.is_aligned = CurrentTarget().IsGpu() && access.stride == 1 && active_ == lanes_ &&
                      lanes_ * SizeOf(dtype) <= CurrentTarget().vector_bytes &&
                      IsAligned(bound, lane_var(), lanes_);
  return access;
}

Value Body::Address(plan::BufferId buffer, DType dtype, const Index& index) {
  return Locate(buffer, dtype, index).pointer;
}

void Body::PrefetchAhead(plan::BufferId buffer, DType dtype, const Access& access) const {
  if (access.stride != 1 || std::ranges::count(stage_->streamed, buffer) == 0) return;
  PrefetchLanes(Offset(access.pointer, DType::kUInt8, plan::kStreamAheadBytes), dtype);
}

void Body::PrefetchLanes(Value pointer, DType dtype) const {
  for (int at = 0; at < active_ * SizeOf(dtype); at += plan::kCacheLineBytes) {
    Prefetch(Offset(pointer, DType::kUInt8, at), /*soon=*/false);
  }
}

Value Body::LanePointers(const Access& access, DType dtype) {
  const Value offsets = EmitIndex(access.offsets, LaneDType(access.offsets));
  return Offset(access.pointer, dtype, Broadcast(offsets, lanes_));
}

Value Body::Mask(Value guard) const {
  if (active_ == lanes_) return guard;
  const Value active = LaneNumbers(DType::kInt32, lanes_) < active_;
  return guard.is_emitted() ? active & guard : active;
}

Value Body::LoadFirst(Value pointer, DType dtype, int count, int lanes) const {
  if (count == lanes) return Load(pointer, dtype, lanes);
  if (CurrentTarget().has_masks) {
    return Load(pointer, dtype, lanes, LaneNumbers(DType::kInt32, lanes) < count);
  }
  const Value part = Load(pointer, dtype, count);
  if (count == 1) return Broadcast(part, lanes);
  Dims picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = std::min(lane, count);
  return Shuffle(part, 0, picks);
}

Value Body::EmitLoad(const Expr& load) {
  const DType dtype = load.dtype;
  if (const ExprId position = stage_->LookedUpBy(load); position != kNone)
    return LookUp(pointers_->at(load.buffer), dtype, Evaluate(position));
  const Value guard = load.operands.empty() ? Value() : Evaluate(load.operands[0]);
  const Access access = Locate(load.buffer, dtype, load.index);
  PrefetchAhead(load.buffer, dtype, access);
  const int64_t stride = access.stride.value_or(std::numeric_limits<int64_t>::max());
  if (stride == 1 && guard.is_vector()) return LoadMasked(access.pointer, dtype, Mask(guard));
  if (guard.is_vector() || stride < -1 || stride > plan::kMostShuffledStride) {
    return Load(LanePointers(access, dtype), dtype, lanes_, Mask(guard));
  }
  if (!guard.is_emitted()) return LoadStrided(access, dtype);
  if (CurrentTarget().IsGpu()) {
    const Value zero = Broadcast(FromBits(dtype, 0), stride == 0 ? 1 : lanes_);
    return IfElse(guard, [&] { return LoadStrided(access, dtype); }, zero);
  }
  return LoadStrided(access, dtype, guard);
}

Value Body::LoadStrided(const Access& access, DType dtype, Value guard) const {
  const int64_t stride = *access.stride;
  if (access.is_aligned) return LoadAligned(access.pointer, dtype, lanes_);
  Value lowest = Offset(access.pointer, dtype, stride < 0 ? 1 - active_ : 0);
  if (guard.is_emitted()) lowest = Select(guard, lowest, Zeros());
  if (stride == 0) return Load(lowest, dtype);
  if (stride == 1) return LoadFirst(lowest, dtype, active_, lanes_);
  const int span = static_cast<int>(std::abs(stride)) * (active_ - 1) + 1;
  const Value all = LoadFirst(lowest, dtype, span, static_cast<int>(std::bit_ceil<unsigned>(span)));
  Dims picks(lanes_);
  for (int lane = 0; lane < active_; ++lane)
    picks[lane] = stride < 0 ? active_ - 1 - lane : lane * stride;
  return Shuffle(all, all, picks);
}

void Body::EmitStore(const plan::Store& store) {
  const Value value = Broadcast(Evaluate(store.value), lanes_);
  const Value guard = store.guard == kNone ? Value() : Evaluate(store.guard);
  const Access access = Locate(store.buffer, value.dtype(), store.address);
  PrefetchAhead(store.buffer, value.dtype(), access);
  if (const plan::BufferId later = stage_->fetched_for_later; later != kNone && access.stride == 1)
    PrefetchLanes(Locate(later, value.dtype(), store.address).pointer, value.dtype());
  const Value lane_guard = guard.is_vector() ? guard : Value();
  const auto emit = [&] {
    if (lanes_ > 1 && access.stride != 1) {
      Store(LanePointers(access, value.dtype()), value, Mask(lane_guard));
    } else if (CurrentTarget().has_masks || guard.is_vector()) {
      StoreMasked(access.pointer, value, Mask(lane_guard));
    } else if (access.is_aligned) {
      StoreAligned(access.pointer, value);
    } else {
      Store(access.pointer, SliceLanes(value, 0, active_));
    }
  };
  if (guard.is_emitted() && !guard.is_vector()) return If(guard, emit);
  emit();
}

void Body::EmitStores() {
  for (const plan::Store& store : stage_->stores) EmitStore(store);
}

void Body::IfStageRuns(absl::FunctionRef<void()> emit) const {
  if (stage_->condition == kNone) return emit();
  If(Body(*this).Evaluate(stage_->condition), emit);
}

void Body::EmitStoresTogether(std::vector<Body> bodies) {
  const std::vector<Expr>& exprs = bodies[0].stage_->exprs;
  const int lanes = bodies[0].lanes_;
  for (ExprId id = 0; id < exprs.size() && lanes > 1; ++id) {
    const Expr& op = exprs[id];
    const ExprId position = bodies[0].stage_->LookedUpBy(op);
    if (position == kNone &&
        (op.kind != Expr::Kind::kOp || op.operands.size() > 1 || ExprCycles(op) <= 1))
      continue;
    Values parts;
    for (Body& body : bodies)
      parts.push_back(body.Evaluate(position != kNone ? position : op.operands[0]));
    if (!std::ranges::all_of(parts, &Value::is_vector)) continue;
    const Value all = position != kNone
                          ? LookUp(bodies[0].pointers_->at(op.buffer), op.dtype, JoinLanes(parts))
                          : Elementwise(op.op, op.dtype, {JoinLanes(parts)});
    for (int i = 0; i < bodies.size(); ++i)
      bodies[i].emitted_[id] = SliceLanes(all, i * lanes, lanes);
  }
  for (Body& body : bodies) body.EmitStores();
}

void Body::EmitStoresInterleaved(std::vector<Body> bodies) {
  Body& first = bodies[0];
  const plan::Store& store = first.stage_->stores[0];
  const auto count = std::ssize(bodies);
  Values parts;
  for (Body& body : bodies) parts.push_back(Broadcast(body.Evaluate(store.value), first.lanes_));
  parts.resize(std::bit_ceil(parts.size()), parts.back());
  Dims picks(count * first.active_);
  for (int64_t i = 0; int64_t& pick : picks) {
    pick = i % count * first.lanes_ + i / count;
    ++i;
  }
  const Value all = JoinLanes(parts);
  Store(first.Address(store.buffer, all.dtype(), store.address), Shuffle(all, all, picks));
}

Value Body::EmitInRange(const Expr& test) {
  const Index offset = Bound(test.index - test.low);
  if (!test.operands.empty()) {
    const DType dtype = test.high <= std::numeric_limits<int32_t>::max()
                            ? IndexDType(offset, Varies(offset))
                            : kIndex;
    const Value end = Cast(Evaluate(test.operands[0]) * test.bits, dtype);
    return EmitIndex(offset, dtype) < end;
  }
  const int64_t size = test.high - test.low;
  if (offset.IsWithin(size)) return Constant(DType::kBool, 1);
  const bool fits = size <= std::numeric_limits<int32_t>::max();
  const DType dtype = fits ? IndexDType(offset, Varies(offset)) : kIndex;
  return Bitcast(EmitIndex(offset, dtype), UnsignedOf(dtype)) < size;
}

Value Body::Accumulate(Combiner combiner, Value total, ExprId term) {
  const Expr& product = stage_->exprs[term];
  if (combiner != Combiner::kAdd || !product.contracts) {
    return Combine(combiner, total, Evaluate(term));
  }
  const Value left = Evaluate(product.operands[0]);
  return MulAdd(left, Evaluate(product.operands[1]), total);
}

Value Body::EmitOp(const Expr& op) {
  if (op.op == Primitive::kAdd || op.op == Primitive::kSub) {
    for (int side : {0, 1}) {
      const Expr& product = stage_->exprs[op.operands[side]];
      if (!product.contracts) continue;
      const Value left = Evaluate(product.operands[0]);
      const Value right = Evaluate(product.operands[1]);
      const Value other = Evaluate(op.operands[1 - side]);
      if (op.op == Primitive::kAdd) return MulAdd(left, right, other);
      return side == 0 ? MulAdd(left, right, -other) : MulAdd(-left, right, other);
    }
  }
  Values operands;
  for (ExprId operand : op.operands) operands.push_back(Evaluate(operand));
  return Elementwise(op.op, op.dtype, operands);
}

// `blocks` has an entry for each of the reduction's loops that is still to be opened.
Value Body::EmitReduce(const Expr& reduce, DimsView blocks, Value total) {
  if (blocks.empty()) {
    const Value next = Accumulate(reduce.combiner, total, reduce.operands[0]);
    return reduce.lanes > 1 && active_ < lanes_ ? Select(Mask({}), next, total) : next;
  }
  const VarId var = reduce.vars[reduce.vars.size() - blocks.size()];
  const auto add = [&](Body inner, const Values& carried) {
    return Values{inner.EmitReduce(reduce, blocks.subspan(1), carried[0])};
  };
  const int lanes = var == reduce.vector_var ? reduce.lanes : 1;
  return Loop(var, {0, stage_->extent(var)}, lanes, {total}, add, blocks[0])[0];
}

Value Body::EmitExpr(const Expr& expr) {
  switch (expr.kind) {
    case Expr::Kind::kLiteral:
      return FromBits(expr.dtype, expr.bits);
    case Expr::Kind::kIndex:
      return Cast(Evaluate(expr.index), expr.dtype);
    case Expr::Kind::kInRange:
      return EmitInRange(expr);
    case Expr::Kind::kLoad:
      return EmitLoad(expr);
    case Expr::Kind::kOp:
      return EmitOp(expr);
    case Expr::Kind::kCombine:
      return Accumulate(expr.combiner, Evaluate(expr.operands[0]), expr.operands[1]);
    case Expr::Kind::kReduce: {
      const Value identity = FromBits(expr.dtype, plan::IdentityBits(expr.dtype, expr.combiner));
      const Value totals = EmitReduce(expr, BlocksOf(*stage_, expr),
                                      Broadcast(identity, std::max(lanes_, expr.lanes)));
      if (expr.lanes == 1) return totals;
      return ReduceLanes(totals, [&](Value a, Value b) { return Combine(expr.combiner, a, b); });
    }
    default:
      return accumulator_;
  }
}

Value Body::Evaluate(ExprId id) {
  if (const auto known = emitted_.find(id); known != emitted_.end()) return known->second;
  return emitted_[id] = EmitExpr(stage_->exprs[id]);
}

}  // namespace tracefuse::ir
