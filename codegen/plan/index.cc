#include "codegen/plan/index.h"

#include <algorithm>
#include <numeric>
#include <ostream>

namespace tracefuse::plan {
namespace {

using Term = Index::Term;

int Order(int64_t a, int64_t b) { return a < b ? -1 : static_cast<int>(a > b); }

// Orders terms whatever their coefficients: quotients first, then variables.
int CompareAtoms(const Term& a, const Term& b) {
  if (a.var != b.var || a.var >= 0) return Order(a.var, b.var);
  if (a.bound != b.bound) return Order(a.bound, b.bound);
  return a.numerator == b.numerator ? 0 : Compare(*a.numerator, *b.numerator);
}

}  // namespace

Index Index::Var(VarId var, int64_t extent) {
  return extent <= 1 ? Index() : Index(Term{.var = var, .bound = extent});
}

Interval Index::range() const {
  Interval sum{constant_, constant_};
  for (const Term& term : terms_) {
    Interval atom{0, term.bound - 1};
    if (term.numerator) {
      const Interval inner = term.numerator->range();
      atom = {FloorDiv(inner.min, term.bound), FloorDiv(inner.max, term.bound)};
    }
    if (term.coefficient < 0) std::swap(atom.min, atom.max);
    sum.min += atom.min * term.coefficient;
    sum.max += atom.max * term.coefficient;
  }
  return sum;
}

int64_t Index::weight() const {
  int64_t sum = 0;
  for (const Term& term : terms_) sum += 1 + (term.numerator ? term.numerator->weight() : 0);
  return sum;
}

bool Index::Uses(VarId var) const { return Stride(var) != 0; }

void Index::ForEachVar(absl::FunctionRef<void(VarId)> visit) const {
  for (const Term& term : terms_) {
    if (term.numerator) {
      term.numerator->ForEachVar(visit);
    } else {
      visit(term.var);
    }
  }
}

std::optional<int64_t> Index::Stride(VarId var) const {
  for (const Term& term : terms_) {
    if (term.numerator && term.numerator->Uses(var)) return std::nullopt;
    if (!term.numerator && term.var == var) return term.coefficient;
  }
  return 0;
}

Index Index::Substitute(absl::FunctionRef<std::optional<Index>(VarId)> replacement) const {
  Index sum = constant_;
  for (const Term& term : terms_) {
    const Index atom = term.numerator ? term.numerator->Substitute(replacement) / term.bound
                                      : replacement(term.var).value_or(Var(term.var, term.bound));
    sum = sum + atom * term.coefficient;
  }
  return sum;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a.constant_ + b.constant_;
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  auto left = a.terms_.begin();
  auto right = b.terms_.begin();
  while (left != a.terms_.end() && right != b.terms_.end()) {
    const int order = CompareAtoms(*left, *right);
    Term term = order <= 0 ? *left++ : *right++;
    if (order == 0) term.coefficient += (right++)->coefficient;
    if (term.coefficient != 0) sum.terms_.push_back(std::move(term));
  }
  sum.terms_.insert(sum.terms_.end(), left, a.terms_.end());
  sum.terms_.insert(sum.terms_.end(), right, b.terms_.end());
  return sum;
}

Index operator*(const Index& a, int64_t factor) {
  if (factor == 0) return {};
  Index product = a;
  product.constant_ *= factor;
  for (Term& term : product.terms_) term.coefficient *= factor;
  return product;
}

std::pair<Index, Index> Index::Factor(int64_t factor) const {
  Index multiples = FloorDiv(constant_, factor);
  Index rest = constant_ - multiples.constant_ * factor;
  for (Term term : terms_) {
    const bool divides = term.coefficient % factor == 0;
    if (divides) term.coefficient /= factor;
    (divides ? multiples : rest).terms_.push_back(std::move(term));
  }
  return {std::move(multiples), std::move(rest)};
}

Index operator/(const Index& a, int64_t divisor) {
  if (divisor == 1) return a;
  const auto [whole, rest] = a.Factor(divisor);
  // The value of `part / unit`, if it has only one.
  const auto sole_quotient = [](const Index& part, int64_t unit) -> std::optional<int64_t> {
    const Interval range = part.range();
    if (FloorDiv(range.min, unit) != FloorDiv(range.max, unit)) return std::nullopt;
    return FloorDiv(range.min, unit);
  };
  if (const auto quotient = sole_quotient(rest, divisor)) return whole + *quotient;

  for (const Term& term : rest.terms_) {
    // (g * x + y) / (g * n) is x / n, for y in [0, g).
    const int64_t factor = std::gcd(term.coefficient, divisor);
    if (factor == 1) continue;
    const auto [high, low] = rest.Factor(factor);
    if (const auto carry = sole_quotient(low, factor)) {
      return whole + (high + *carry) / (divisor / factor);
    }
  }
  for (const Term& term : rest.terms_) {
    // (x / m + y) / n is (x + m * y) / (m * n).
    if (term.numerator && term.coefficient == 1) {
      return whole + (*term.numerator + (rest - Index(term)) * term.bound) / (term.bound * divisor);
    }
  }
  return whole + Index(Term{.numerator = std::make_shared<Index>(rest), .bound = divisor});
}

int Compare(const Index& a, const Index& b) {
  if (a.constant_ != b.constant_) return Order(a.constant_, b.constant_);
  if (a.terms_.size() != b.terms_.size()) return a.terms_.size() < b.terms_.size() ? -1 : 1;
  for (size_t i = 0; i < a.terms_.size(); ++i) {
    if (const int order = Order(a.terms_[i].coefficient, b.terms_[i].coefficient)) return order;
    if (const int order = CompareAtoms(a.terms_[i], b.terms_[i])) return order;
  }
  return 0;
}

std::ostream& operator<<(std::ostream& out, const Index& index) {
  bool first = true;
  const auto sign = [&](int64_t value) {
    out << (value < 0 ? (first ? "-" : " - ") : (first ? "" : " + "));
    first = false;
    return std::abs(value);
  };
  for (const Term& term : index.terms()) {
    if (const int64_t factor = sign(term.coefficient); factor != 1) out << factor << '*';
    if (term.numerator) {
      out << "((" << *term.numerator << ")/" << term.bound << ')';
    } else {
      out << 'i' << term.var;
    }
  }
  if (first || index.constant() != 0) {
    const int64_t magnitude = sign(index.constant());
    out << magnitude;
  }
  return out;
}

Index Linearize(const Point& point, DimsView dims) {
  Index position;
  for (size_t axis = 0; axis < dims.size(); ++axis) position = position * dims[axis] + point[axis];
  return position;
}

Point Delinearize(const Index& position, DimsView dims) {
  const Dims strides = RowMajorStrides(dims);
  Point point(dims.size());
  Index outer;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    const Index quotient = position / strides[axis];
    point[axis] = quotient - outer * dims[axis];
    outer = quotient;
  }
  return point;
}

Point ReshapePoint(const Point& point, DimsView from, DimsView to) {
  Point result;
  // Each turn takes the shortest runs of axes that have the same number of elements on both sides.
  for (size_t source = 0; result.size() < to.size();) {
    const size_t first = result.size();
    size_t end = first + 1;
    int64_t wanted = to[first];
    int64_t taken = 1;
    Index position;
    while (taken != wanted) {
      if (taken > wanted) {
        wanted *= to[end++];
        continue;
      }
      if (from[source] != 1) position = position * from[source] + point[source];
      taken *= from[source++];
    }
    const Point part = Delinearize(position, to.subspan(first, end - first));
    result.insert(result.end(), part.begin(), part.end());
  }
  return result;
}

}  // namespace tracefuse::plan
