// Runs functions eagerly and compiled, saves their graphs, and loads those again. It writes into
// the current folder, where tools/check/traces.py can run the same files in TensorFlow.
#include <tracefuse/tracefuse.h>

#include <iostream>

using namespace tracefuse;

Value Loss(const Value& w, const Value& x) { return Mean(Square(Tanh(MatMul(x, w)) - 0.5)); }

// A recurrence with a branch, which traces to While and If nodes.
Value Recurrence(const Value& w, const Value& x) {
  const auto step = [&](const Value& h, const Value& row) {
    return Cond(Sum(row) > 0, [&] { return Tanh(MatMul(h, w) + row); }, [&] { return h * 0.5; });
  };
  return Sum(Scan(step, {Index(x, {Span(0, 1)})}, {x})[0]);
}

// A gradient that is clipped on its way back.
Value ClippedLoss(const Value& w, const Value& x) {
  const auto clip = [](const Values& dw) { return Values{Clip(dw[0], -0.1, 0.1)}; };
  return Loss(CustomGradient({w}, {w}, clip)[0], x);
}

absl::Status CheckAndSave(const Function& function, const std::string& name) {
  const Value w = Sin(Reshape(raw::Range({0.0, 9.0, 1.0})[0], {3, 3}));
  const Value x = Cos(Reshape(raw::Range({0.0, 12.0, 1.0})[0], {4, 3}));
  const Value y = function(w, x);

  const Function compiled = Jit(function.Named({"w", "x"}, {"y"}));
  TRACEFUSE_RETURN_IF_ERROR(compiled.Trace(w, x)->Save(name + ".pb"));
  const Function loaded = Load(name + ".pb", {.inputs = {"w", "x"}, .outputs = {"y"}});

  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor gap,
                             Read(Max(Abs(y - compiled(w, x)) + Abs(y - loaded(w, x)))));
  std::cout << name << ".pb is off by " << gap.DoubleAt(0) << '\n';
  if (!(gap.DoubleAt(0) < 1e-5)) return InvalidArgument(name, " gives other values");
  return SaveVariables({Variable(w, "w"), Variable(x, "x"), Variable(y, "y")}, name + ".npz");
}

int main() {
  const Function of_one_row = [](const Value& w, const Value& row) {
    return Loss(w, ExpandDims(row, 0));
  };
  absl::Status status = CheckAndSave(Loss, "loss");
  status.Update(CheckAndSave(Grad(Loss), "loss_gradient"));
  status.Update(CheckAndSave(Grad(ClippedLoss), "clipped_gradient"));
  status.Update(CheckAndSave(Grad(Recurrence), "recurrence_gradient"));
  status.Update(
      CheckAndSave(Vmap(Grad(of_one_row), {.in = {std::nullopt, 0}}), "gradient_per_row"));
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
