// Runs functions eagerly and compiled, compares the two, and saves their graphs.
#include <cmath>
#include <iostream>

#include "tracing/tracefuse.h"

using namespace tracefuse;

Value Loss(const Value& w, const Value& x) { return Mean(Square(Tanh(MatMul(x, w)) - 0.5)); }

// A recurrence with a branch, which traces to While and If nodes.
Value Recurrence(const Value& w, const Value& x) {
  const auto step = [&](const Value& h, const Value& row) {
    return Cond(Sum(row) > 0, [&] { return Tanh(MatMul(h, w) + row); }, [&] { return h * 0.5; });
  };
  return Sum(Scan(step, {Index(x, {Span(0, 1)})}, {x})[0]);
}

bool CheckAndSave(const Function& function, const std::string& path) {
  const Value w = Sin(Reshape(raw::Range({0.0, 9.0, 1.0})[0], {3, 3}));
  const Value x = Cos(Reshape(raw::Range({0.0, 12.0, 1.0})[0], {4, 3}));
  const Value eager = function(w, x);
  const absl::StatusOr<Tensor> gap = Read(Max(Abs(eager - Jit(function)(w, x))));

  // The saved graph also gives the values here, for tools/check_traces.py to compare with.
  const Function with_example = [&](const Values& arguments) {
    return Values{function.Call(arguments)[0], eager, w, x};
  };
  absl::Status status = gap.status();
  status.Update(with_example.Trace(w, x)->Save(path));
  std::cout << path << ": " << status << '\n';
  return status.ok() && gap->DoubleAt(0) < 1e-5;
}

int main() {
  return CheckAndSave(Loss, "loss.pb") && CheckAndSave(Grad(Loss), "loss_gradient.pb") &&
                 CheckAndSave(Grad(Recurrence), "recurrence_gradient.pb")
             ? 0
             : 1;
}
