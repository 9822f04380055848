#include "codegen/emit/needed.h"

namespace tracefuse::ir {

Needed::Needed(Body body, plan::VarId var)
    : extent_(body.stage().extent(var)), digits_(DigitsOf(body.stage(), var)) {
  for (const plan::Digit& digit : digits_) {
    counts_.push_back(
        digit.size == plan::kNone
            ? Constant(kIndex, digit.radix)
            : Min((body.Evaluate(digit.size) + (digit.step - 1)) / digit.step, digit.radix));
  }
}

Value Needed::End() const {
  if (is_all()) return extent_;
  Value end = Constant(kIndex, 1);
  Value any = Constant(DType::kBool, 1);
  for (size_t i = 0; i < digits_.size(); ++i) {
    end = end + (counts_[i] - 1) * digits_[i].unit;
    any = any & (counts_[i] > 0);
  }
  return Select(any, end, Constant(kIndex, 0));
}

void Needed::IfHas(Value value, absl::FunctionRef<void()> emit) const {
  Value has;
  for (size_t i = 1; i < digits_.size(); ++i) {
    if (digits_[i].size == plan::kNone) continue;
    const Value own = (value.is_emitted() ? value : Constant(kIndex, value)) / digits_[i].unit %
                          digits_[i].radix <
                      counts_[i];
    has = has.is_emitted() ? has & own : own;
  }
  has.is_emitted() ? If(has, emit) : emit();
}

Value Needed::Rank(Value value) const {
  Value rest = value.is_emitted() ? value : Constant(kIndex, value);
  Value rank = Constant(kIndex, 0);
  for (size_t i = 0; i < digits_.size(); ++i) {
    const Value digit = rest / digits_[i].unit;
    rank = rank * counts_[i] + Min(digit, counts_[i]);
    rest = Select(digit < counts_[i], rest % digits_[i].unit, Constant(kIndex, 0));
  }
  return rank;
}

Values Needed::Run(Value first, int count, Value end) const {
  // Only the first is found by division. The others count on from it.
  Values digits(digits_.size());
  Value rest = first;
  for (size_t i = digits.size(); i-- > 0;) {
    digits[i] = i == 0 ? rest : rest % counts_[i];
    if (i > 0) rest = rest / counts_[i];
  }
  Values run;
  for (int n = 0; n < count; ++n) {
    Value value = Constant(kIndex, 0);
    for (size_t i = 0; i < digits.size(); ++i) value = value + digits[i] * digits_[i].unit;
    run.push_back(n == 0 ? value : Select(first + n < end, value, run.back()));
    Value carry = Constant(kIndex, 1);
    for (size_t i = digits.size(); i-- > 0;) {
      const Value wraps = digits[i] + carry == counts_[i];
      digits[i] = Select(wraps, Constant(kIndex, 0), digits[i] + carry);
      carry = Cast(wraps, kIndex);
    }
  }
  return run;
}

}  // namespace tracefuse::ir
