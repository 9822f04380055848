// The steps of TensorFlow's optimisers. Each is one formula, which serves four ops: on a resource
// or a reference variable, and on all of it or on the rows that indices name.
#include <algorithm>

#include "absl/strings/str_split.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// An op's operands by name. The two forms of one optimiser may have them in different orders.
class Operands {
 public:
  Operands(Op op, Values values) : op_(op), values_(std::move(values)) {}

  // Failed if the op has no such operand.
  Value operator[](absl::string_view name) const {
    const auto found = std::ranges::find(op_.def.inputs, name, &ArgDef::name);
    return found == op_.def.inputs.end() ? Value() : values_[found - op_.def.inputs.begin()];
  }
  Value grad() const { return (*this)["grad"] ? (*this)["grad"] : (*this)["delta"]; }
  Value lr() const { return (*this)["lr"] ? (*this)["lr"] : (*this)["alpha"]; }
  bool Has(absl::string_view attr) const { return op_.attrs.Bool(attr); }

 private:
  Op op_;
  Values values_;
};

using In = const Operands&;

// Moves a running average towards `x`.
Value Averaged(const Value& average, const Value& x, const Value& decay) {
  return average + (x - average) * (1 - decay);
}

// Moves `x` towards zero by `amount`, and no further.
Value Shrunk(const Value& x, const Value& amount) { return Sign(x) * Maximum(Abs(x) - amount, 0); }

Values GradientDescent(In in) { return {in["var"] - in.grad() * in.lr()}; }

Value ProximalStep(In in, const Value& rate) {
  const Value moved = in["var"] - in.grad() * rate;
  return Shrunk(moved, rate * Maximum(in["l1"], 0)) / (1 + in["l2"] * rate);
}

Values ProximalGradientDescent(In in) { return {ProximalStep(in, in.lr())}; }

Values ProximalAdagrad(In in) {
  const Value accum = in["accum"] + Square(in.grad());
  return {ProximalStep(in, in.lr() * Rsqrt(accum)), accum};
}

Values Momentum(In in) {
  const Value accum = in["accum"] * in["momentum"] + in.grad();
  const Value step = in.Has("use_nesterov") ? in.grad() * in.lr() + accum * in["momentum"] * in.lr()
                                            : accum * in.lr();
  return {in["var"] - step, accum};
}

Values KerasMomentum(In in) {
  const auto carried = [&](const Value& v) { return v * in["momentum"] - in.grad() * in.lr(); };
  const Value accum = carried(in["accum"]);
  return {in["var"] + (in.Has("use_nesterov") ? carried(accum) : accum), accum};
}

Values Adagrad(In in) {
  const Value accum = in.Has("update_slots") ? in["accum"] + Square(in.grad()) : in["accum"];
  const Value step = in.grad() * in.lr();
  return {in["var"] - (in["epsilon"] ? step / (Sqrt(accum) + in["epsilon"]) : step * Rsqrt(accum)),
          accum};
}

Values AdagradDA(In in) {
  const Value sum = in["gradient_accumulator"] + in.grad();
  const Value squares = in["gradient_squared_accumulator"] + Square(in.grad());
  const Value steps = Cast(in["global_step"], sum.dtype());
  return {-in.lr() * Shrunk(sum, steps * Maximum(in["l1"], 0)) /
              (in["l2"] * (steps * in.lr()) + Sqrt(squares)),
          sum, squares};
}

Values Adadelta(In in) {
  const auto decayed = [&](const Value& mean, const Value& x) {
    return mean * in["rho"] + Square(x) * (1 - in["rho"]);
  };
  const Value accum = decayed(in["accum"], in.grad());
  const Value step =
      Sqrt(in["accum_update"] + in["epsilon"]) * Rsqrt(accum + in["epsilon"]) * in.grad();
  return {in["var"] - step * in.lr(), accum, decayed(in["accum_update"], step)};
}

// With a running mean `mg`, it divides by the gradient's deviation and not by its size.
Values RMSProp(In in) {
  const Value ms = Averaged(in["ms"], Square(in.grad()), in["rho"]);
  const Value mg = in["mg"] ? Averaged(in["mg"], in.grad(), in["rho"]) : Value();
  const Value mom = in["mom"] * in["momentum"] +
                    in.grad() * in.lr() / Sqrt((mg ? ms - Square(mg) : ms) + in["epsilon"]);
  return mg ? Values{in["var"] - mom, mg, ms, mom} : Values{in["var"] - mom, ms, mom};
}

// With `vhat`, it is AMSGrad, which divides by the greatest `v` so far.
Values Adam(In in) {
  const Value rate = in.lr() * Sqrt(1 - in["beta2_power"]) / (1 - in["beta1_power"]);
  const Value m = Averaged(in["m"], in.grad(), in["beta1"]);
  const Value v = Averaged(in["v"], Square(in.grad()), in["beta2"]);
  const Value size = in["vhat"] ? Maximum(in["vhat"], v) : v;
  const Value ahead = in.Has("use_nesterov") ? in.grad() * (1 - in["beta1"]) + in["beta1"] * m : m;
  Values next = {in["var"] - ahead * rate / (Sqrt(size) + in["epsilon"]), m, v};
  if (in["vhat"]) next.push_back(size);
  return next;
}

Values AdaMax(In in) {
  const Value m = Averaged(in["m"], in.grad(), in["beta1"]);
  const Value v = Maximum(in["beta2"] * in["v"], Abs(in.grad()));
  return {in["var"] - in.lr() / (1 - in["beta1_power"]) * (m / (v + in["epsilon"])), m, v};
}

// AddSign and PowerSign lengthen a step that agrees with the running mean.
Values SignAgreement(In in) {
  const Value m = in["m"] * in["beta"] + in.grad() * (1 - in["beta"]);
  const Value agreement = in["sign_decay"] * (Sign(in.grad()) * Sign(m));
  const Value scale = in["logbase"] ? Exp(in["logbase"] * agreement) : in["alpha"] + agreement;
  return {in["var"] - in.lr() * scale * in.grad(), m};
}

Values Ftrl(In in) {
  const Value accum = in["accum"] + Square(in.grad());
  const auto inverse_rate = [&](const Value& squares) { return Pow(squares, -in["lr_power"]); };
  const Value pull =
      in["l2_shrinkage"] ? in.grad() + 2 * in["l2_shrinkage"] * in["var"] : in.grad();
  // `linear` is kept either as it is or times the learning rate, which may then be zero.
  const Value one = OnesLike(in.lr());
  const Value times = in.Has("multiply_linear_by_lr") ? in.lr() : one;
  const Value over = in.Has("multiply_linear_by_lr") ? one : in.lr();
  const Value growth = inverse_rate(accum) - inverse_rate(in["accum"]);
  const Value linear = in["linear"] + (pull * times - growth / over * in["var"]);
  const Value l1 = in["l1"] * times;
  const Value var =
      (l1 * Sign(linear) - linear) / (inverse_rate(accum) / over + 2 * in["l2"] * times);
  return {Select(Abs(linear) > l1, var, 0), accum, linear};
}

struct Optimizer {
  const char* name;
  Values (*step)(In);
  const char* variables;
  const char* dense;             // The other operands of each form,
  const char* sparse = nullptr;  // if it has that form.
  const char* attrs = "";
  bool takes_references = true;
};

constexpr char kNesterov[] = "use_nesterov = false";
constexpr char kUpdatesSlots[] = "update_slots = true";
constexpr char kTimesRate[] = "multiply_linear_by_lr = false";

constexpr Optimizer kOptimizers[] = {
    {"GradientDescent", GradientDescent, "var", "alpha delta"},
    {"ProximalGradientDescent", ProximalGradientDescent, "var", "alpha l1 l2 delta",
     "alpha l1 l2 grad indices"},
    {"ProximalAdagrad", ProximalAdagrad, "var accum", "lr l1 l2 grad", "lr l1 l2 grad indices"},
    {"Momentum", Momentum, "var accum", "lr grad momentum", "lr grad indices momentum", kNesterov},
    {"KerasMomentum", KerasMomentum, "var accum", "lr grad momentum", "lr grad indices momentum",
     kNesterov, false},
    {"Adagrad", Adagrad, "var accum", "lr grad", "lr grad indices", kUpdatesSlots},
    {"AdagradV2", Adagrad, "var accum", "lr epsilon grad", "lr epsilon grad indices",
     kUpdatesSlots},
    {"AdagradDA", AdagradDA, "var gradient_accumulator gradient_squared_accumulator",
     "grad lr l1 l2 global_step", "grad indices lr l1 l2 global_step"},
    {"Adadelta", Adadelta, "var accum accum_update", "lr rho epsilon grad",
     "lr rho epsilon grad indices"},
    {"RMSProp", RMSProp, "var ms mom", "lr rho momentum epsilon grad",
     "lr rho momentum epsilon grad indices"},
    {"CenteredRMSProp", RMSProp, "var mg ms mom", "lr rho momentum epsilon grad",
     "lr rho momentum epsilon grad indices"},
    {"Adam", Adam, "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", nullptr,
     kNesterov},
    {"AdamWithAmsgrad", Adam, "var m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon grad",
     nullptr, "", false},
    {"AdaMax", AdaMax, "var m v", "beta1_power lr beta1 beta2 epsilon grad"},
    {"AddSign", SignAgreement, "var m", "lr alpha sign_decay beta grad"},
    {"PowerSign", SignAgreement, "var m", "lr logbase sign_decay beta grad"},
    {"Ftrl", Ftrl, "var accum linear", "grad lr l1 l2 lr_power", "grad indices lr l1 l2 lr_power",
     kTimesRate},
    {"FtrlV2", Ftrl, "var accum linear", "grad lr l1 l2 l2_shrinkage lr_power",
     "grad indices lr l1 l2 l2_shrinkage lr_power", kTimesRate},
};

std::vector<std::string> Words(const char* text) { return absl::StrSplit(text, ' '); }

// TensorFlow would step a row once for each time that it is named. Its optimisers add such rows'
// gradients up beforehand, so this refuses them.
Values StepRows(Op op, const Optimizer& optimizer) {
  const Value indices = Operands(op, op.inputs)["indices"];
  const Value times =
      Call("UnsortedSegmentSum", {OnesLike(indices), indices, Index(Call("Shape", {op[0]}), {0})});
  AssertThat(Max(times) <= 1, "an index is repeated, which is not supported");
  const size_t count = Words(optimizer.variables).size();
  Values rows = op.inputs;
  for (size_t i = 0; i < count; ++i) rows[i] = Gather(rows[i], indices);
  Values next = optimizer.step(Operands(op, rows));
  for (size_t i = 0; i < count; ++i) {
    next[i] = Call("TensorScatterUpdate", {op.inputs[i], ExpandDims(indices, 1), next[i]});
  }
  return next;
}

void Define(OpLibrary& ops, const Optimizer& optimizer, bool is_sparse, bool on_resource) {
  std::string inputs;
  for (const std::string& name : Words(optimizer.variables)) {
    inputs += name + (on_resource ? ": resource, " : ": T, ");
  }
  for (const std::string& name : Words(is_sparse ? optimizer.sparse : optimizer.dense)) {
    inputs += name + (name == "indices"       ? ": Tindices, "
                      : name == "global_step" ? ": int64, "
                                              : ": T, ");
  }
  OpDefiner op = ops.Define(Cat(on_resource ? "Resource" : "", is_sparse ? "SparseApply" : "Apply",
                                optimizer.name, "(", inputs, on_resource ? "); " : ") -> out: T; ",
                                optimizer.attrs));
  if (!on_resource) op.Shape(SameShape);
  op.Update([&optimizer, is_sparse](Op call) {
    return is_sparse ? StepRows(call, optimizer) : optimizer.step(Operands(call, call.inputs));
  });
}

}  // namespace

void RegisterOptimizerOps(OpLibrary& ops) {
  for (const Optimizer& optimizer : kOptimizers) {
    for (const bool on_resource : {true, false}) {
      if (!on_resource && !optimizer.takes_references) continue;
      Define(ops, optimizer, false, on_resource);
      if (optimizer.sparse != nullptr) Define(ops, optimizer, true, on_resource);
    }
  }
}

}  // namespace tracefuse
