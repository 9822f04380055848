#include "codegen/plan/stage.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

#include "graph/base/tensor.h"

namespace tracefuse::plan {
namespace {

uint64_t BitsOf(DType dtype, double value) {
  uint64_t bits = 0;
  std::memcpy(&bits, Tensor::Full(dtype, {}, value).data(), std::min(SizeOf(dtype), 8));
  return bits;
}

// low <= x / n + y < high is n * low <= x + n * y < n * high, which has one division less.
void ClearDivision(Expr& test) {
  const auto& terms = test.index.terms();
  const auto term = std::ranges::find_if(
      terms, [](const Index::Term& t) { return t.numerator && t.coefficient == 1; });
  if (term == terms.end()) return;
  test.low *= term->bound;
  test.high *= term->bound;
  test.bits *= term->bound;
  test.index = *term->numerator + (test.index - Index(*term)) * term->bound;
}

// Finds a variable of `list` whose split into (outer, inner extent) helps to remove a quotient.
std::pair<VarId, int64_t> FindSplit(const Index& index, const std::vector<VarId>& list) {
  for (const Index::Term& quotient : index.terms()) {
    if (!quotient.numerator) continue;
    if (const auto split = FindSplit(*quotient.numerator, list); split.first != kNone) return split;
    for (const Index::Term& term : quotient.numerator->terms()) {
      const int64_t inner = quotient.bound / std::gcd(term.coefficient, quotient.bound);
      if (std::ranges::count(list, term.var) > 0 && inner < term.bound && term.bound % inner == 0) {
        return {term.var, inner};
      }
    }
  }
  return {kNone, 0};
}

auto Key(const Expr& e) {
  return std::tie(e.kind, e.dtype, e.op, e.combiner, e.contracts, e.is_size, e.bits, e.buffer,
                  e.low, e.high, e.operands, e.vars, e.index);
}

// Copies what the roots need. The recursion is as deep as the stage, which fusion keeps small.
class Compactor {
 public:
  explicit Compactor(Stage& stage)
      : stage_(stage),
        old_(std::exchange(stage.exprs, {})),
        old_vars_(stage.vars),
        copies_(old_.size(), kNone) {
    for (Variable& var : stage.vars) var.source = kNone;
  }

  void CopySources(const Index& index) {
    index.ForEachVar([&](VarId var) { stage_.vars[var].source = Copy(old_vars_[var].source); });
  }

  ExprId Copy(ExprId id) {
    if (id == kNone) return kNone;
    if (copies_[id] != kNone) return copies_[id];
    Expr expr = old_[id];
    for (ExprId& operand : expr.operands) operand = Copy(operand);
    CopySources(expr.index);
    if (expr.kind == Expr::Kind::kAlias || SelectsZeroAgain(expr)) {
      return copies_[id] = expr.operands[expr.kind == Expr::Kind::kAlias ? 0 : 1];
    }
    const auto [place, is_new] = known_.try_emplace(expr, stage_.exprs.size());
    if (is_new) stage_.Add(std::move(expr));
    return copies_[id] = place->second;
  }

 private:
  struct Less {
    bool operator()(const Expr& a, const Expr& b) const { return Key(a) < Key(b); }
  };

  // Whether this pads with zero a load that gives zero there anyway.
  bool SelectsZeroAgain(const Expr& expr) const {
    if (expr.kind != Expr::Kind::kOp || expr.op != Primitive::kSelect) return false;
    const Expr& load = stage_.exprs[expr.operands[1]];
    const Expr& other = stage_.exprs[expr.operands[2]];
    return load.kind == Expr::Kind::kLoad && !load.operands.empty() &&
           load.operands[0] == expr.operands[0] && other.kind == Expr::Kind::kLiteral &&
           other.bits == 0;
  }

  Stage& stage_;
  std::vector<Expr> old_;
  std::vector<Variable> old_vars_;
  std::vector<ExprId> copies_;
  std::map<Expr, ExprId, Less> known_;
};

}  // namespace

uint64_t IdentityBits(DType dtype, Combiner combiner) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (combiner == Combiner::kAdd) return 0;
  if (combiner == Combiner::kMul) return BitsOf(dtype, 1);
  if (combiner == Combiner::kMin) return BitsOf(dtype, kInfinity);
  return dtype == DType::kBool ? 0 : BitsOf(dtype, -kInfinity);
}

Dims Stage::Extents(const std::vector<VarId>& list) const {
  Dims extents;
  for (VarId var : list) extents.push_back(extent(var));
  return extents;
}

Point Stage::At(const std::vector<VarId>& list) const {
  Point point;
  for (VarId var : list) point.push_back(At(var));
  return point;
}

Index Stage::Clamped(ExprId source, int64_t extent) {
  const VarId var = AddVar(extent);
  vars[var].source = source;
  return At(var);
}

ExprId Stage::running() const {
  const auto found = std::ranges::find(exprs, Expr::Kind::kRunning, &Expr::kind);
  return found == exprs.end() ? kNone : static_cast<ExprId>(found - exprs.begin());
}

ExprId Stage::LookedUpBy(const Expr& load) const {
  if (load.kind != Expr::Kind::kLoad || !IsInteger(load.dtype) || SizeOf(load.dtype) != 1 ||
      !load.operands.empty() || load.index.terms().size() != 1)
    return kNone;
  const VarId var = load.index.terms()[0].var;
  return var != kNone && load.index == At(var) && extent(var) == 256 ? vars[var].source : kNone;
}

std::vector<ExprId> Stage::LoadsAlong(VarId var) const {
  std::vector<ExprId> loads;
  for (ExprId id = 0; id < exprs.size(); ++id) {
    const Expr& load = exprs[id];
    bool fits = load.kind == Expr::Kind::kLoad && load.operands.empty() &&
                load.dtype != DType::kBool && load.index.Stride(var) == 1 &&
                load.index.Stride(vector_var).value_or(0) > 1;
    load.index.ForEachVar([&](VarId used) { fits &= vars[used].source == kNone; });
    if (fits) loads.push_back(id);
  }
  return loads;
}

VarId Stage::column() const {
  if (running() != kNone) return kNone;
  if (is_contraction()) return contraction.column;
  return std::ranges::count(inner_loops, vector_var) > 0 ? vector_var : kNone;
}

VarId Stage::AddVar(int64_t extent) {
  vars.push_back({extent});
  return static_cast<VarId>(vars.size()) - 1;
}

std::vector<VarId> Stage::AddVars(DimsView extents) {
  std::vector<VarId> list;
  for (int64_t extent : extents) list.push_back(AddVar(extent));
  return list;
}

void Stage::AddOrigin(const std::string& origin, double operations) {
  if (std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  if (operations > 0) work[origin] += operations;
}

ExprId Stage::Add(Expr expr) {
  exprs.push_back(std::move(expr));
  return static_cast<ExprId>(exprs.size()) - 1;
}

ExprId Stage::Literal(DType dtype, double value) {
  return Add({.dtype = dtype, .bits = BitsOf(dtype, value)});
}

ExprId Stage::Identity(DType dtype, Combiner combiner) {
  return Add({.dtype = dtype, .bits = IdentityBits(dtype, combiner)});
}

ExprId Stage::Load(DType dtype, BufferId buffer, Index address, ExprId guard) {
  Expr load{
      .kind = Expr::Kind::kLoad, .dtype = dtype, .buffer = buffer, .index = std::move(address)};
  if (guard != kNone) load.operands = {guard};
  return Add(std::move(load));
}

ExprId Stage::Op(Primitive op, DType dtype, absl::InlinedVector<ExprId, 3> operands) {
  return Add({.kind = Expr::Kind::kOp, .dtype = dtype, .operands = std::move(operands), .op = op});
}

ExprId Stage::Convert(ExprId x, DType dtype) {
  return exprs[x].dtype == dtype ? x : Op(Primitive::kConvert, dtype, {x});
}

ExprId Stage::Combine(Combiner combiner, ExprId a, ExprId b) {
  if (combiner == Combiner::kReplace) return b;
  return Add({.kind = Expr::Kind::kCombine,
              .dtype = exprs[a].dtype,
              .operands = {a, b},
              .combiner = combiner});
}

ExprId Stage::Within(const Index& index, int64_t size, ExprId guard) {
  if (index.IsWithin(size)) return guard;
  const ExprId test =
      Add({.kind = Expr::Kind::kInRange, .dtype = DType::kBool, .index = index, .high = size});
  return guard == kNone ? test : Op(Primitive::kAnd, DType::kBool, {guard, test});
}

ExprId Stage::Select(ExprId guard, ExprId if_true, ExprId if_false) {
  if (guard == kNone) return if_true;
  return Op(Primitive::kSelect, exprs[if_true].dtype, {guard, if_true, if_false});
}

void Stage::ForEachIndex(absl::FunctionRef<void(Index&)> visit) {
  for (Expr& expr : exprs) {
    if (!expr.index.is_constant()) visit(expr.index);
  }
  for (Store& store : stores) visit(store.address);
  for (Limit& limit : limits) visit(limit.index);
}

void Stage::Substitute(const std::vector<VarId>& list, const Index& position) {
  const Point point = Delinearize(position, Extents(list));
  ForEachIndex([&](Index& index) {
    index = index.Substitute([&](VarId var) -> std::optional<Index> {
      const auto place = std::ranges::find(list, var);
      if (place == list.end()) return std::nullopt;
      return point[place - list.begin()];
    });
  });
  for (Expr& expr : exprs) {
    if (expr.kind == Expr::Kind::kInRange) ClearDivision(expr);
  }
}

VarId Stage::Flatten(const std::vector<VarId>& list) {
  const VarId var = AddVar(ElementCount(Extents(list)));
  Substitute(list, At(var));
  return var;
}

void Stage::SplitAtDivisions(std::vector<VarId>& list) {
  while (true) {
    std::pair<VarId, int64_t> split{kNone, 0};
    ForEachIndex([&](const Index& index) {
      // A limit on a variable's leading part only ends its loop.
      const auto is_this = [&](const Limit& limit) { return &limit.index == &index; };
      const bool ends_loop = index.weight() == 2 && std::ranges::any_of(limits, is_this);
      if (split.first == kNone && !ends_loop) split = FindSplit(index, list);
    });
    const auto [var, inner] = split;
    if (var == kNone) return;
    const std::vector<VarId> parts = AddVars({extent(var) / inner, inner});
    Substitute({var}, At(parts[0]) * inner + At(parts[1]));
    list.insert(list.erase(std::ranges::find(list, var)), parts.begin(), parts.end());
  }
}

void Stage::Compact() {
  Compactor compactor(*this);
  for (Limit& limit : limits) limit.size = compactor.Copy(limit.size);
  for (ExprId& size : window.sizes) size = compactor.Copy(size);
  condition = compactor.Copy(condition);
  contraction.left = compactor.Copy(contraction.left);
  contraction.right = compactor.Copy(contraction.right);
  for (ExprId* id : {&contraction.saturates, &contraction.first_level, &contraction.last_level,
                     &contraction.uses_sum})
    *id = compactor.Copy(*id);
  contraction.block_term = compactor.Copy(contraction.block_term);
  scores.left = compactor.Copy(scores.left);
  scores.right = compactor.Copy(scores.right);
  for (Store& store : stores) {
    compactor.CopySources(store.address);
    store.guard = compactor.Copy(store.guard);
    store.value = compactor.Copy(store.value);
  }
}

}  // namespace tracefuse::plan
