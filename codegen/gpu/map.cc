// Each thread takes one point, or one vector of points. Where a point has long reductions, a team
// of threads takes it: each member reduces every n-th term, and then they pool their totals.
#include "codegen/emit/elementwise.h"
#include "codegen/emit/needed.h"
#include "codegen/emit/sums.h"
#include "codegen/gpu/emit.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::gpu {
namespace {

using plan::kGpuBlockThreads;
using plan::kGpuWarpThreads;

class Team {
 public:
  explicit Team(const plan::Teams& teams)
      : size_(teams.size),
        spacing_(teams.adjacent ? 1 : kGpuBlockThreads / teams.size),
        thread_(ir::ThreadId()) {}

  // Among the block's teams, and among this team's members.
  ir::Value Number() const {
    return spacing_ == 1 ? Quotient(thread_, size_) : Remainder(thread_, spacing_);
  }
  ir::Value Member() const { return Remainder(Quotient(thread_, spacing_), size_); }

  // Gives every member the same total.
  ir::Value Reduce(const Body& point, const plan::Expr& reduce) const {
    const plan::VarId var = reduce.vars[0];
    const int64_t terms = point.stage().extent(var);
    const int64_t round = int64_t{size_} * reduce.lanes;
    const DType counter = CounterDType(terms);
    const ir::Value first = Cast(Member(), counter) * reduce.lanes;
    const auto add = [&](ir::Value term, ir::Value total) {
      return At(point, var, term, reduce.lanes)
          .Accumulate(reduce.combiner, total, reduce.operands[0]);
    };
    const ir::Value identity =
        ir::FromBits(reduce.dtype, plan::IdentityBits(reduce.dtype, reduce.combiner));
    const int64_t block =
        reduce.combiner == Combiner::kAdd
            ? ir::SumBlocks(reduce.dtype, {terms / round}, 1, plan::kLongestReductionRun)[0]
            : 0;
    const ir::Needed needed(point, var);
    // Where the terms end early, each member counts its own trips.
    const ir::Value trips =
        needed.is_all() ? ir::Value(terms / round)
                        : Quotient(needed.End() + (round - 1) - Cast(first, ir::kIndex), round);
    ir::Value total =
        ir::ForSum(trips, terms / round + 1, block, {Broadcast(identity, reduce.lanes)},
                   [&](ir::Value i, const ir::Values& carried) {
                     return ir::Values{add(first + Narrowed(i, counter) * round, carried[0])};
                   })[0];
    if (needed.is_all() && terms % round != 0) {
      const ir::Value last = first + terms / round * round;
      total = IfElse(last < terms, [&] { return add(last, total); }, total);
    }
    const auto combine = [&](ir::Value a, ir::Value b) { return Combine(reduce.combiner, a, b); };
    return Pool(ReduceLanes(total, combine), combine);
  }

  // Takes as many steps of a scan at once as it has members, who must all be in one warp.
  void Scan(const Body& point, ir::Value stores) const {
    const plan::Stage& stage = point.stage();
    const plan::Expr& scan = stage.exprs[stage.running()];
    const int64_t steps = stage.extent(stage.inner_loops[0]);
    const DType counter = CounterDType(steps);
    const ir::Value start = ir::FromBits(scan.dtype, plan::IdentityBits(scan.dtype, scan.combiner));
    ir::For(0, plan::CeilDiv(steps, size_), {start}, [&](ir::Value i, const ir::Values& before) {
      const ir::Value step = Narrowed(i, counter) * size_ + Cast(Member(), counter);
      Body own = At(point, stage.inner_loops[0], Min(step, steps - 1));
      // Among ever more neighbours: the total of all, and of those up to this member.
      ir::Value total = own.Evaluate(scan.operands[0]);
      ir::Value running = total;
      for (int distance = 1; distance < size_; distance *= 2) {
        const ir::Value others = ShuffleXor(total, distance);
        running =
            Select((thread_ & distance) != 0, Combine(scan.combiner, others, running), running);
        total = Combine(scan.combiner, others, total);
      }
      own = own.WithValue(stage.running(), Combine(scan.combiner, before[0], running));
      If(stores & (step < steps), [&] { own.EmitStores(); });
      return ir::Values{Combine(scan.combiner, before[0], total)};
    });
  }

 private:
  // Members of one warp meet by shuffles, and the warps then through shared memory.
  ir::Value Pool(ir::Value total,
                 absl::FunctionRef<ir::Value(ir::Value, ir::Value)> combine) const {
    const int span = spacing_ * size_;
    int distance = spacing_;
    for (; distance < std::min(span, kGpuWarpThreads); distance *= 2) {
      total = combine(total, ShuffleXor(total, distance));
    }
    if (distance == span) return total;
    const DType dtype = total.dtype();
    Store(Offset(ir::SharedMemory(), dtype, thread_), total);
    ir::Barrier();
    const ir::Value totals = Offset(ir::SharedMemory(), dtype, thread_ & ~(span - distance));
    total = Load(totals, dtype);
    for (int at = distance; at < span; at += distance) {
      total = combine(total, Load(Offset(totals, dtype, at), dtype));
    }
    ir::Barrier();
    return total;
  }

  int size_;
  int spacing_;  // Between the members' thread numbers.
  ir::Value thread_;
};

void EmitPoint(Body point) {
  const plan::Stage& stage = point.stage();
  if (stage.inner_loops.empty()) return point.EmitStores();
  const plan::VarId ordered = stage.inner_loops[0];
  point.Loop(ordered, {0, stage.extent(ordered)}, 1, {}, [](Body step, const ir::Values&) {
    step.EmitStores();
    return ir::Values();
  });
}

}  // namespace

void EmitMap(const Body& body, Range rows, int64_t most_rows) {
  const plan::Stage& stage = body.stage();
  const Team team(stage.teams);
  const DType counter = rows.begin.dtype();
  const int64_t round = int64_t{kGpuBlockThreads} / stage.teams.size * stage.lanes;
  const ir::Value first = rows.begin + Cast(team.Number(), counter) * stage.lanes;
  ir::For(0, plan::CeilDiv(most_rows, round), [&](ir::Value i) {
    const ir::Value row = first + Narrowed(i, counter) * round;
    if (stage.teams.size == 1 && stage.running() == plan::kNone) {
      return If(row < rows.end, [&] { EmitPoint(At(body, stage.loops[0], row, stage.lanes)); });
    }
    // A team past the end still has to join in the shuffles and barriers.
    Body point = At(body, stage.loops[0], Min(row, rows.end - 1));
    if (stage.running() != plan::kNone) return team.Scan(point, row < rows.end);
    for (plan::ExprId id = 0; id < stage.exprs.size(); ++id) {
      const plan::Expr& expr = stage.exprs[id];
      if (expr.kind == plan::Expr::Kind::kReduce)
        point = point.WithValue(id, team.Reduce(point, expr));
    }
    const ir::Value leads = team.Member() == 0;
    If(leads & (row < rows.end), [&] { point.EmitStores(); });
  });
}

}  // namespace tracefuse::gpu
