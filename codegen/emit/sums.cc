#include "codegen/emit/sums.h"

#include <algorithm>

#include "codegen/plan/cost_model.h"

namespace tracefuse::ir {
namespace {

using Trip = absl::FunctionRef<Values(Value, const Values&)>;

Values Plus(Values totals, const Values& more) {
  for (size_t i = 0; i < totals.size(); ++i) totals[i] = totals[i] + more[i];
  return totals;
}

// The sums of the trips [begin, end). `spans` has the trips in a block, from the smallest block up.
Values SumRange(Value begin, Value end, DimsView spans, const Values& zeros, Trip body) {
  if (spans.empty()) return For(begin, end, zeros, body);
  const int64_t span = spans.back();
  spans.remove_suffix(1);
  return For(0, (end - begin + (span - 1)) / span, zeros, [&](Value block, const Values& totals) {
    const Value first = begin + block * span;
    return Plus(totals, SumRange(first, Min(first + span, end), spans, zeros, body));
  });
}

}  // namespace

Dims SumBlocks(DType dtype, DimsView trips, int64_t terms, int64_t longest_run) {
  Dims blocks(trips.size(), 0);
  for (int64_t loop = std::ssize(trips) - 1; loop >= 0 && IsFloat(dtype); --loop) {
    if (trips[loop] * terms <= longest_run) {
      terms *= std::max<int64_t>(trips[loop], 1);
      continue;
    }
    const int64_t most = std::max<int64_t>(longest_run / terms, 1);
    blocks[loop] = plan::CeilDiv(trips[loop], plan::CeilDiv(trips[loop], most));
    terms = 1;
  }
  return blocks;
}

Values ForSum(Value trips, int64_t most, int64_t block, const Values& totals, Trip body) {
  if (block == 0) return For(0, trips, totals, body);
  Dims spans = {block};
  while (spans.back() * plan::kLongestReductionRun < most) {
    spans.push_back(spans.back() * plan::kLongestReductionRun);
  }
  Values zeros;
  for (Value total : totals) zeros.push_back(Broadcast(Constant(total.dtype(), 0), total.lanes()));
  return Plus(totals, SumRange(Constant(kIndex, 0), trips, spans, zeros, body));
}

}  // namespace tracefuse::ir
