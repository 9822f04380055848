// A tile of attention, with an online softmax. A block goes through the keys a few at a time, and
// keeps for each row the largest score so far, and sums whose terms are relative to that:
//
//   m' = max(m, s);  e = exp(s - m');  l = l * exp(m - m') + sum(e);  y = y * exp(m - m') + e * v
//
// The result is y / l. So its memory does not depend on the number of keys.
#include <limits>

#include "codegen/emit/elementwise.h"
#include "codegen/emit/math.h"
#include "codegen/gpu/product.h"
#include "codegen/plan/gpu_model.h"

namespace tracefuse::gpu {
namespace {

using plan::kGpuAttentionKeys;

constexpr DType kFloat = DType::kFloat32;
constexpr double kNoScore = -std::numeric_limits<double>::infinity();

class Attention {
 public:
  Attention(const Body& body, Corner corner)
      : body_(body),
        stage_(body.stage()),
        corner_(corner),
        dtype_(stage_.exprs[stage_.contraction.right].dtype),
        first_(MakeMultiplier(stage_.scores.block, dtype_)),
        second_(MakeMultiplier(stage_.contraction.block, dtype_)),
        score_runs_(first_->Runs()),
        result_runs_(second_->Runs()),
        rows_(score_runs_.back().own_row + 1) {
    // Without tensor cores a warp writes half the banks' width in each of two lines.
    weights_ = {dtype_, true, kGpuAttentionKeys, stage_.scores.block.on_tensor_cores() ? 1 : 4};
    weights_.start = Offset(ir::SharedMemory(), DType::kUInt8,
                            std::max(plan::PipelineBytes(stage_.scores.block, dtype_),
                                     plan::PipelineBytes(stage_.contraction.block, dtype_, false)));
  }

  void Emit() const {
    const plan::VarId key = stage_.scores.column;
    // The loop carries each row's largest score, then each row's total, and then the results.
    ir::Values state(rows_, ir::Constant(kFloat, kNoScore));
    state.resize(2 * rows_ + ZeroSums(stage_.contraction.block, dtype_).size(),
                 ir::Constant(kFloat, 0));
    state = ir::For(0, NeededTrips(body_, key, kGpuAttentionKeys), state,
                    [&](ir::Value i, const ir::Values& carried) {
                      return Step(Narrowed(i, CounterDType(stage_.extent(key))) * kGpuAttentionKeys,
                                  carried);
                    });
    ir::Values scales;
    for (size_t row = 0; row < rows_; ++row) {
      // A total of zero is a row whose scores are all -inf, or one with no keys and so no terms.
      const ir::Value scale = 1 / Pool(state[rows_ + row], Combiner::kAdd);
      scales.push_back(Select(ir::Constant(ir::kIndex, NeededTrips(body_, key, 1)) > 0, scale, 0));
    }
    EmitEpilogue(body_, corner_, result_runs_, Scaled(state, scales));
  }

 private:
  ir::Value Pool(ir::Value x, Combiner combiner) const {
    for (int distance = 1; distance < first_->RowSharers(); distance *= 2)
      x = Combine(combiner, x, ShuffleXor(x, distance));
    return x;
  }

  // The results among `state`, each times its row's scale.
  ir::Values Scaled(const ir::Values& state, const ir::Values& scales) const {
    ir::Values results;
    for (size_t i = 0; 2 * rows_ + i < state.size(); ++i) {
      results.push_back(state[2 * rows_ + i] *
                        scales[result_runs_[i / stage_.contraction.block.run].own_row]);
    }
    return results;
  }

  ir::Values Scores(ir::Value first_key) const {
    const plan::Contraction& c = stage_.scores;
    ir::Values scores =
        MultiplyTile(body_, c, *first_, {corner_.row, first_key}, ZeroSums(c.block, dtype_));
    for (size_t i = 0; i < scores.size(); ++i) {
      const Run& run = score_runs_[i / c.block.run];
      const ir::Value row = corner_.row + Cast(run.row, corner_.row.dtype());
      const ir::Value key = first_key + Cast(run.column + i % c.block.run, first_key.dtype());
      const int64_t keys = stage_.extent(c.column);
      Body point =
          At(At(body_, c.row, Min(row, stage_.extent(c.row) - 1)), c.column, Min(key, keys - 1))
              .WithAccumulator(scores[i]);
      scores[i] = Select(key < keys, point.Evaluate(stage_.contraction.left), kNoScore);
    }
    return scores;
  }

  ir::Values Step(ir::Value first_key, ir::Values state) const {
    const ir::Values scores = Scores(first_key);
    const int run = stage_.scores.block.run;
    const ir::Values before = state;
    for (size_t i = 0; i < scores.size(); ++i) {
      ir::Value& largest = state[score_runs_[i / run].own_row];
      largest = Combine(Combiner::kMax, largest, scores[i]);
    }
    ir::Values shifts;
    ir::Values scales;
    for (size_t row = 0; row < rows_; ++row) {
      state[row] = Pool(state[row], Combiner::kMax);
      // Keys that are masked must weigh nothing, even while the row has had no others.
      shifts.push_back(Select(state[row] == kNoScore, 0, state[row]));
      scales.push_back(Exp(before[row] - shifts[row]));
      state[rows_ + row] = state[rows_ + row] * scales[row];
    }
    for (size_t i = 0; i < score_runs_.size(); ++i) {
      const Run& at = score_runs_[i];
      ir::Value own = Broadcast(scores[i * run], run);
      for (int lane = 1; lane < run; ++lane) own = Insert(own, lane, scores[i * run + lane]);
      const ir::Value powers = Exp(own - shifts[at.own_row]);
      ir::Value& total = state[rows_ + at.own_row];
      total = total + ReduceLanes(powers, [](ir::Value a, ir::Value b) { return a + b; });
      StoreAligned(
          weights_.Place(at.row, 0, at.column, 0),
          dtype_ == kFloat ? powers : ir::Elementwise(Primitive::kConvert, dtype_, {powers}));
    }
    ir::Values results = Scaled(state, scales);
    // A long sum starts each step from zero, as codegen/emit/sums.h explains.
    const bool is_long = stage_.extent(stage_.scores.column) > plan::kGpuLongestProductRun;
    const ResidentLeft left{weights_, first_key};
    const ir::Values sums =
        MultiplyTile(body_, stage_.contraction, *second_, corner_,
                     is_long ? ZeroSums(stage_.contraction.block, dtype_) : results, &left);
    for (size_t i = 0; i < sums.size(); ++i)
      state[2 * rows_ + i] = is_long ? results[i] + sums[i] : sums[i];
    return state;
  }

  const Body& body_;
  const plan::Stage& stage_;
  Corner corner_;
  DType dtype_;
  std::unique_ptr<Multiplier> first_;
  std::unique_ptr<Multiplier> second_;
  std::vector<Run> score_runs_;
  std::vector<Run> result_runs_;
  size_t rows_;  // The thread's.
  Tile weights_;
};

}  // namespace

void EmitAttentionTile(const Body& body, ir::Value row, ir::Value column) {
  Attention(body, {row, column}).Emit();
}

}  // namespace tracefuse::gpu
