// A size is a polynomial whose unknowns are atoms: variables, quotients, minima and maxima. Both
// are kept in tables that only grow, and that hold each once.
#include "graph/base/size.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <ostream>
#include <vector>

namespace tracefuse {
namespace {

using Kind = DimStep::Kind;

// Handles lie far apart, so that plain arithmetic on one gives no other.
constexpr int64_t kFirstHandle = int64_t{0x5A17} << 48;
constexpr int kHandleShift = 24;
// Ranges are cut off here, well below any handle.
constexpr int64_t kInfinite = int64_t{1} << 60;
// Up to so many values of its variables, a size's range is found by trying them all.
constexpr int64_t kMostTriedValues = 1 << 13;

struct Range {
  int64_t least = 0;
  int64_t most = 0;
  auto operator<=>(const Range&) const = default;
};

struct Atom {
  Kind kind = Kind::kVariable;
  int64_t a = 0;
  int64_t b = 0;
  std::string name;
  Range range;
  auto operator<=>(const Atom&) const = default;
};

using Monomial = std::vector<int>;  // Atoms, in ascending order.

// Higher degrees first, as long division needs.
struct Leads {
  bool operator()(const Monomial& a, const Monomial& b) const {
    return a.size() != b.size() ? a.size() > b.size() : a < b;
  }
};
using Polynomial = std::map<Monomial, int64_t, Leads>;

int64_t Saturated(__int128 x) {
  return static_cast<int64_t>(std::clamp<__int128>(x, -kInfinite, kInfinite));
}
int64_t FloorOf(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

int64_t Compute(Kind kind, int64_t a, int64_t b) {
  if (kind == Kind::kAdd) return Saturated(__int128{a} + b);
  if (kind == Kind::kMultiply) return Saturated(__int128{a} * b);
  if (kind == Kind::kDivide) return FloorOf(a, std::max<int64_t>(b, 1));
  return kind == Kind::kSmaller ? std::min(a, b) : std::max(a, b);
}

// Each kind of step is monotonic in each operand, so its extremes are at the corners.
Range Compute(Kind kind, Range a, Range b) {
  const auto [least, most] =
      std::minmax({Compute(kind, a.least, b.least), Compute(kind, a.least, b.most),
                   Compute(kind, a.most, b.least), Compute(kind, a.most, b.most)});
  return {least, most};
}

class Table {
 public:
  static std::pair<Table&, std::unique_lock<std::mutex>> Locked() {
    static auto* const table = new Table;
    return {*table, std::unique_lock(table->mutex_)};
  }

  bool Has(int64_t dim) const { return IndexOf(dim) < sizes_.size(); }
  const Atom& atom(int id) const { return atoms_[id]; }
  Range RangeOf(int64_t dim) const {
    return IsHandle(dim) ? sizes_[IndexOf(dim)].second : Range{dim, dim};
  }
  Polynomial TermsOf(int64_t dim) const {
    if (IsHandle(dim)) return sizes_[IndexOf(dim)].first;
    return dim == 0 ? Polynomial() : Polynomial{{{}, dim}};
  }

  int64_t Add(const Atom& atom) {
    const auto [place, is_new] = atom_ids_.try_emplace(atom, atoms_.size());
    if (is_new) atoms_.push_back(atom);
    return Add(Polynomial{{{place->second}, 1}});
  }

  int64_t Add(Polynomial terms) {
    std::erase_if(terms, [](const auto& term) { return term.second == 0; });
    if (terms.empty() || terms.begin()->first.empty())
      return terms.empty() ? 0 : terms.begin()->second;
    if (const auto known = handles_.find(terms); known != handles_.end()) return known->second;
    const Range range = Measure(terms);
    if (range.least == range.most) return handles_[terms] = range.least;
    sizes_.emplace_back(terms, range);
    return handles_[terms] = kFirstHandle + ((std::ssize(sizes_) - 1) << kHandleShift);
  }

  static bool LooksLikeHandle(int64_t dim) {
    return dim >> 48 == kFirstHandle >> 48 && dim % (1 << kHandleShift) == 0;
  }

 private:
  using Box = std::map<int, Range>;  // Of the variables' atoms.

  static size_t IndexOf(int64_t handle) { return (handle - kFirstHandle) >> kHandleShift; }
  bool IsHandle(int64_t dim) const { return LooksLikeHandle(dim) && Has(dim); }

  // Adds the variables that `box` lacks, with their whole ranges.
  Range Over(const Polynomial& terms, Box& box) const {
    const auto operand = [&](int64_t dim) {
      if (!IsHandle(dim)) return Range{dim, dim};
      const auto& [inner, known] = sizes_[IndexOf(dim)];
      const Range range = Over(inner, box);
      return Range{std::max(range.least, known.least), std::min(range.most, known.most)};
    };
    Range sum;
    for (const auto& [monomial, coefficient] : terms) {
      Range product{coefficient, coefficient};
      for (const int id : monomial) {
        const Atom& atom = atoms_[id];
        product = Compute(Kind::kMultiply, product,
                          atom.kind == Kind::kVariable
                              ? box.try_emplace(id, atom.range).first->second
                              : Compute(atom.kind, operand(atom.a), operand(atom.b)));
      }
      sum = Compute(Kind::kAdd, sum, product);
    }
    return sum;
  }

  Range Measure(const Polynomial& terms) const {
    Box whole;
    const Range loose = Over(terms, whole);
    int64_t values = 1;
    for (const auto& [id, range] : whole)
      values = Compute(Kind::kMultiply, values, range.most - range.least + 1);
    // An estimate is loose only where a variable appears twice.
    size_t atoms = 0;
    bool is_plain = true;
    for (const auto& [monomial, coefficient] : terms) {
      atoms += monomial.size();
      for (const int id : monomial) is_plain &= atoms_[id].kind == Kind::kVariable;
    }
    if (values > kMostTriedValues || (is_plain && atoms == whole.size())) return loose;
    Range exact{kInfinite, -kInfinite};
    Box point = whole;
    for (int64_t i = 0; i < values; ++i) {
      int64_t rest = i;
      for (const auto& [id, range] : whole) {
        const int64_t count = range.most - range.least + 1;
        point[id] = {range.least + rest % count, range.least + rest % count};
        rest /= count;
      }
      const int64_t value = Over(terms, point).least;
      exact = {std::min(exact.least, value), std::max(exact.most, value)};
    }
    return exact;
  }

  std::mutex mutex_;
  std::deque<Atom> atoms_;
  std::map<Atom, int> atom_ids_;
  std::deque<std::pair<Polynomial, Range>> sizes_;
  std::map<Polynomial, int64_t> handles_;
};

Polynomial TermsOf(int64_t dim) { return Table::Locked().first.TermsOf(dim); }
Atom AtomOf(int id) { return Table::Locked().first.atom(id); }
Dim SizeOf(Polynomial terms) { return Table::Locked().first.Add(std::move(terms)); }
Dim SizeOf(const Atom& atom) { return Table::Locked().first.Add(atom); }
Dim SizeOf(const Monomial& atoms, int64_t coefficient) {
  return SizeOf(Polynomial{{atoms, coefficient}});
}

// The quotient, if long division leaves nothing over.
std::optional<Dim> ExactQuotient(Dim rest, Dim divisor) {
  const auto [leading, factor] = *TermsOf(divisor).begin();
  Dim quotient = 0;
  while (rest != 0) {
    const auto [atoms, coefficient] = *TermsOf(rest).begin();
    if (coefficient % factor != 0 || !std::ranges::includes(atoms, leading)) return std::nullopt;
    Monomial others;
    std::ranges::set_difference(atoms, leading, std::back_inserter(others));
    const Dim part = SizeOf(others, coefficient / factor);
    quotient = quotient + part;
    rest = rest - part * divisor;
  }
  return quotient;
}

Dim QuotientByNumber(Dim dividend, int64_t divisor) {
  Polynomial whole = TermsOf(dividend);
  Polynomial rest;
  int64_t common = divisor;
  for (auto& [atoms, coefficient] : whole) {
    const int64_t times =
        atoms.empty() || coefficient % divisor == 0 ? FloorOf(coefficient, divisor) : 0;
    if (coefficient != times * divisor) rest[atoms] = coefficient - times * divisor;
    if (!atoms.empty()) common = std::gcd(common, coefficient);
    coefficient = times;
  }
  const Dim left = SizeOf(rest);
  if (FloorOf(Least(left), divisor) == FloorOf(Most(left), divisor))
    return SizeOf(whole) + FloorOf(Least(left), divisor);
  if (common > 1) return SizeOf(whole) + left / common / (divisor / common);
  // (x / m + y) / n is (x + m * y) / (m * n).
  if (const auto& [atoms, coefficient] = *rest.begin(); atoms.size() == 1 && coefficient == 1) {
    if (const Atom inner = AtomOf(atoms[0]); inner.kind == Kind::kDivide && !Varies(inner.b))
      return SizeOf(whole) +
             (inner.a + (left - SizeOf(inner)) * inner.b) / (Dim(inner.b) * divisor);
  }
  return SizeOf(whole) + SizeOf(Atom{Kind::kDivide, left, divisor});
}

bool IsAtMost(Dim a, Dim b) {
  if (Most(a) <= Least(b)) return true;
  return Least(a) <= Most(b) && Most(a - b) <= 0;
}

Dim Extreme(Kind kind, Dim a, Dim b) {
  if (IsAtMost(a, b)) return kind == Kind::kSmaller ? a : b;
  if (IsAtMost(b, a)) return kind == Kind::kSmaller ? b : a;
  return SizeOf(Atom{kind, std::max<int64_t>(a, b), std::min<int64_t>(a, b)});
}

void Print(std::ostream& out, const Atom& atom, bool is_factor) {
  const auto operand = [&](Dim x) {
    const bool is_simple = !Varies(x) || LastStep(x).kind == Kind::kVariable;
    out << (is_simple ? "" : "(") << x << (is_simple ? "" : ")");
  };
  if (atom.kind == Kind::kVariable) {
    out << atom.name;
  } else if (atom.kind == Kind::kDivide) {
    out << (is_factor ? "(" : "");
    operand(atom.a);
    out << "//";
    operand(atom.b);
    out << (is_factor ? ")" : "");
  } else {
    out << (atom.kind == Kind::kSmaller ? "min(" : "max(") << Dim(atom.a) << ',' << Dim(atom.b)
        << ')';
  }
}

}  // namespace

bool Varies(int64_t dim) { return Table::LooksLikeHandle(dim) && Table::Locked().first.Has(dim); }

bool Varies(DimsView dims) {
  return std::ranges::any_of(dims, [](int64_t dim) { return Varies(dim); });
}

int64_t VariableDim(const std::string& name, int64_t least, int64_t most) {
  return SizeOf(Atom{.name = name, .range = {least, most}});
}

Dim Dim::Plus(Dim other) const {
  if (!Varies(dim_) && !Varies(other)) return Compute(Kind::kAdd, dim_, other);
  Polynomial sum = TermsOf(dim_);
  for (const auto& [atoms, coefficient] : TermsOf(other))
    sum[atoms] = Compute(Kind::kAdd, sum[atoms], coefficient);
  return SizeOf(std::move(sum));
}

Dim Dim::Times(Dim other) const {
  if (!Varies(dim_) && !Varies(other)) return Compute(Kind::kMultiply, dim_, other);
  Polynomial product;
  for (const auto& [left, a] : TermsOf(dim_)) {
    for (const auto& [right, b] : TermsOf(other)) {
      Monomial atoms;
      std::ranges::merge(left, right, std::back_inserter(atoms));
      product[atoms] = Compute(Kind::kAdd, product[atoms], Compute(Kind::kMultiply, a, b));
    }
  }
  return SizeOf(std::move(product));
}

Dim Dim::Over(Dim divisor) const {
  if (Varies(divisor)) {
    const std::optional<Dim> exact = ExactQuotient(*this, divisor);
    return exact ? *exact : SizeOf(Atom{Kind::kDivide, dim_, divisor});
  }
  return Varies(dim_) ? QuotientByNumber(*this, std::max<int64_t>(divisor, 1))
                      : Dim(Compute(Kind::kDivide, dim_, divisor));
}

Dim Smaller(Dim a, Dim b) { return Extreme(Kind::kSmaller, a, b); }
Dim Larger(Dim a, Dim b) { return Extreme(Kind::kLarger, a, b); }
Dim IsBelow(Dim a, Dim b) {
  if (Most(a) < Least(b) || Least(a) >= Most(b)) return Most(a) < Least(b) ? 1 : 0;
  return Clamped(b - a, 0, 1);
}

int64_t Least(int64_t dim) {
  return Table::LooksLikeHandle(dim) ? Table::Locked().first.RangeOf(dim).least : dim;
}
int64_t Most(int64_t dim) {
  return Table::LooksLikeHandle(dim) ? Table::Locked().first.RangeOf(dim).most : dim;
}

Dims Bounds(DimsView dims) {
  Dims bounds;
  for (const int64_t dim : dims) bounds.push_back(Most(dim));
  return bounds;
}

bool MayBeAtMost(Dim a, Dim b) { return IsBelow(b, a) != 1; }

DimStep LastStep(int64_t dim) {
  Polynomial terms = TermsOf(dim);
  auto [atoms, coefficient] = std::pair<Monomial, int64_t>(*terms.begin());
  if (terms.size() > 1) {
    terms.erase(terms.begin());
    return {Kind::kAdd, SizeOf(atoms, coefficient), SizeOf(terms)};
  }
  if (coefficient != 1) return {Kind::kMultiply, SizeOf(atoms, 1), coefficient};
  const Atom last = AtomOf(atoms.back());
  atoms.pop_back();
  return atoms.empty() ? DimStep{last.kind, last.a, last.b}
                       : DimStep{Kind::kMultiply, SizeOf(atoms, 1), SizeOf(last)};
}

int64_t Substitute(int64_t dim, absl::FunctionRef<int64_t(int64_t)> replacement) {
  if (!Varies(dim)) return dim;
  const DimStep step = LastStep(dim);
  if (step.kind == Kind::kVariable) return replacement(dim);
  const Dim a = Substitute(step.a, replacement);
  const Dim b = Substitute(step.b, replacement);
  if (step.kind == Kind::kAdd) return a + b;
  if (step.kind == Kind::kMultiply) return a * b;
  return step.kind == Kind::kDivide ? a / b : Extreme(step.kind, a, b);
}

Dims VariablesOf(DimsView dims) {
  Dims variables;
  for (const int64_t dim : dims) {
    Substitute(dim, [&](int64_t variable) {
      if (std::ranges::count(variables, variable) == 0) variables.push_back(variable);
      return variable;
    });
  }
  return variables;
}

std::ostream& operator<<(std::ostream& out, Dim dim) {
  if (!Varies(dim)) return out << int64_t{dim};
  const char* plus = "";
  for (const auto& [atoms, coefficient] : TermsOf(dim)) {
    out << (coefficient < 0 ? "-" : std::exchange(plus, "+"));
    plus = "+";
    const bool shows_number = std::abs(coefficient) != 1 || atoms.empty();
    if (shows_number) out << std::abs(coefficient);
    for (size_t i = 0; i < atoms.size(); ++i)
      Print(out << (i > 0 || shows_number ? "*" : ""), AtomOf(atoms[i]),
            coefficient != 1 || atoms.size() > 1);
  }
  return out;
}

}  // namespace tracefuse
