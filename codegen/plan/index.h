// Integer expressions over loop variables, kept in a simplified form.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "graph/base/shape.h"

namespace tracefuse::plan {

using VarId = int;

// Both ends are included.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;
};

inline int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
inline int64_t CeilDiv(int64_t a, int64_t b) { return FloorDiv(a + b - 1, b); }
inline int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// A constant plus multiples of variables and of quotients, which round down.
//
// A remainder is kept as x - n * (x / n). The pieces that a reshape cuts an index into then cancel
// by plain addition when they are put together again.
class Index {
 public:
  struct Term {
    int64_t coefficient = 1;
    VarId var = -1;                          // Either a variable in [0, bound),
    std::shared_ptr<const Index> numerator;  // or numerator / bound.
    int64_t bound = 0;
  };

  Index(int64_t constant = 0) : constant_(constant) {}
  explicit Index(Term term) : terms_{std::move(term)} {}
  static Index Var(VarId var, int64_t extent);

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }

  // Holds every value, and maybe more.
  Interval range() const;
  // Whether it is surely in [0, size).
  bool IsWithin(int64_t size) const { return range().min >= 0 && range().max < size; }
  // The number of terms, with those inside quotients.
  int64_t weight() const;
  bool Uses(VarId var) const;
  void ForEachVar(absl::FunctionRef<void(VarId)> visit) const;
  // What a step of `var` adds. Nothing if it is inside a quotient.
  std::optional<int64_t> Stride(VarId var) const;
  // Replaces the variables for which `replacement` gives something.
  Index Substitute(absl::FunctionRef<std::optional<Index>(VarId)> replacement) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, int64_t factor);
  friend Index operator/(const Index& a, int64_t divisor);  // divisor > 0
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator%(const Index& a, int64_t divisor) { return a - a / divisor * divisor; }

  friend int Compare(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b) { return Compare(a, b) == 0; }
  friend bool operator<(const Index& a, const Index& b) { return Compare(a, b) < 0; }

 private:
  // The terms whose coefficients `factor` divides, divided by it; and the others.
  std::pair<Index, Index> Factor(int64_t factor) const;

  int64_t constant_ = 0;
  std::vector<Term> terms_;  // Sorted, and none is zero.
};

// "4*i0 + (i1 + 1)/3"
std::ostream& operator<<(std::ostream& out, const Index& index);

// One index per axis.
using Point = std::vector<Index>;

// Between a point and its position in a dense row-major array.
Index Linearize(const Point& point, DimsView dims);
Point Delinearize(const Index& position, DimsView dims);
// The same element after a reshape. Axes that the reshape leaves alone keep their index, even one
// that strays out of range.
Point ReshapePoint(const Point& point, DimsView from, DimsView to);

}  // namespace tracefuse::plan
