// Ops that print. Shapes are static, so a tensor's brackets and ellipses are laid out when the
// graph is compiled, and a call only fills in the numbers.
#include "graph/ops/printing.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

constexpr char kFormattedPrint[] = "_FormattedPrint";
constexpr int64_t kStandardOutput = 1;
constexpr int64_t kStandardError = 2;

// Collects the format and the numbers of one Primitive::kPrint.
class Printout {
 public:
  void AddText(absl::string_view text) {
    format_ += absl::StrReplaceAll(text, {{"%", "%%"}, {absl::string_view("", 1), "\\0"}});
  }

  // As Print shows it, with the first `limit` elements: [1 2][3...]...
  void AddStart(const Value& x, int64_t limit) {
    const int64_t size = ElementCount(x.dims());
    limit = limit < 0 ? size : std::min(limit, size);
    AddStartOfAxis(x, 0, limit);
    if (limit < size) format_ += "...";
    TakeNumbers(x);
  }

  // As StringFormat shows it, with `kept` elements at each end of each axis: [0 1 ... 8 9]
  void AddEnds(const Value& x, int64_t kept) {
    AddEndsOfAxis(x, 0, 0, kept);
    TakeNumbers(x);
  }

  void Print(const Value& is_wanted, int64_t stream) {
    // Neither a buffer nor a concatenation may be empty.
    numbers_.push_back(Full(DType::kInt64, {1}, 0));
    prim::Print(is_wanted, prim::Concat(numbers_, 0), format_, stream);
  }

 private:
  void AddElement(const Value& x, int64_t index, bool quotes_strings) {
    shown_.push_back(index);
    if (x.dtype() == DType::kString) {
      Require(x.constant() != nullptr, "a string can be printed only if it is a constant");
      const std::string& text = x.constant()->elements<std::string>()[index];
      AddText(quotes_strings ? Cat('"', absl::Utf8SafeCEscape(text), '"') : text);
    } else if (!IsNumeric(x.dtype())) {
      format_ += "?";
    } else if (IsFloat(RealDType(x.dtype()))) {
      const char* real = RealDType(x.dtype()) == DType::kFloat64 ? "%g" : "%f";
      format_ += IsComplex(x.dtype()) ? Cat("(", real, ",", real, ")") : real;
    } else {
      format_ += IsSigned(x.dtype()) ? "%d" : "%u";
    }
  }

  void AddStartOfAxis(const Value& x, int axis, int64_t limit) {
    const int64_t count = x.rank() == 0 ? 1 : x.dim(axis);
    int64_t i = 0;
    for (; i < count && std::ssize(shown_) < limit; ++i) {
      if (axis + 1 >= x.rank()) {
        format_ += i > 0 ? " " : "";
        AddElement(x, std::ssize(shown_), false);
      } else {
        format_ += "[";
        AddStartOfAxis(x, axis + 1, limit);
        format_ += "]";
      }
    }
    if (i < count && axis > 0 && axis + 1 == x.rank()) format_ += "...";
  }

  void AddEndsOfAxis(const Value& x, int axis, int64_t first, int64_t kept) {
    if (axis == x.rank()) return AddElement(x, first, x.rank() > 0);
    const int inner_axes = x.rank() - axis - 1;
    const std::string gap =
        inner_axes == 0 ? " " : std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
    const int64_t count = x.dim(axis);
    format_ += "[";
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0) format_ += gap;
      if (i == kept && count > 2 * kept) {
        format_ += "...";
        i = count - kept - 1;
      } else {
        AddEndsOfAxis(x, axis + 1, first * count + i, kept);
      }
    }
    format_ += "]";
  }

  void TakeNumbers(const Value& x) {
    const Dims shown = std::exchange(shown_, {});
    if (!IsNumeric(x.dtype()) || shown.empty()) return;
    Value picked = prim::Gather(Reshape(x, {-1}), IndexTable(shown), 0);
    if (IsComplex(x.dtype())) picked = Reshape(Stack({Real(picked), Imag(picked)}, 1), {-1});
    numbers_.push_back(IsFloat(picked.dtype())
                           ? prim::Bitcast(Cast(picked, DType::kFloat64), DType::kInt64)
                           : Cast(picked, DType::kInt64));
  }

  std::string format_;
  Values numbers_;
  Dims shown_;  // The elements of the current tensor that have a place in the format.
};

Values LowerPrint(Op op) {
  const auto& texts = op.attrs.Get<std::vector<std::string>>("texts");
  Require(texts.size() == op.inputs.size(), "its template has ", std::ssize(texts) - 1,
          " placeholders, but it has ", op.inputs.size() - 1, " inputs");
  Printout printout;
  printout.AddText(texts[0]);
  for (int i = 1; i < op.inputs.size(); ++i) {
    if (op.attrs.Bool("shows_ends")) {
      printout.AddEnds(op[i], op.attrs.Int("summarize"));
    } else {
      printout.AddStart(op[i], op.attrs.Int("summarize"));
    }
    printout.AddText(texts[i]);
  }
  printout.Print(op[0], op.attrs.Int("stream"));
  return {};
}

template <typename T>
const T& AttrOrDefault(const NodeSpec& node, const char* name) {
  return (node.attrs.Find(name) ? node.attrs : node.def->defaults).Get<T>(name);
}

}  // namespace

bool IsPrint(const NodeSpec& node) { return node.op == "Print" || node.op == "PrintV2"; }

absl::StatusOr<NodeSpec> AsFormattedPrint(const NodeSpec& print, Value is_wanted) {
  Values data;
  std::vector<std::string> texts;
  int64_t summarize = -1;
  int64_t stream = kStandardError;
  if (print.op == "Print") {
    data.assign(print.inputs.begin() + 1, print.inputs.end());
    texts = {print.attrs.String("message")};
    for (size_t i = 0; i < data.size(); ++i) {
      texts.back() += "[";
      texts.emplace_back("]");
    }
    texts.back() += "\n";
    summarize = AttrOrDefault<int64_t>(print, "summarize");
  } else {
    data = print.inputs;
    texts = {"", ""};
    if (const NodeSpec& format = SkipIdentities(data[0]).node()->spec();
        format.op == "StringFormat") {
      data = format.inputs;
      texts = absl::StrSplit(AttrOrDefault<std::string>(format, "template"),
                             AttrOrDefault<std::string>(format, "placeholder"));
      summarize = AttrOrDefault<int64_t>(format, "summarize");
    }
    texts.back() += AttrOrDefault<std::string>(print, "end");
    const auto& destination = AttrOrDefault<std::string>(print, "output_stream");
    if (destination == "stdout") {
      stream = kStandardOutput;
    } else if (destination != "stderr" && !destination.starts_with("log(")) {
      return InvalidArgument("its output_stream is '", destination,
                             "', but a model may print only to stdout, stderr or the log");
    }
  }
  data.insert(data.begin(), std::move(is_wanted));
  return NodeSpec{.name = print.name,
                  .op = kFormattedPrint,
                  .def = FindOp(kFormattedPrint),
                  .inputs = std::move(data),
                  .attrs = {{"texts", std::move(texts)},
                            {"summarize", summarize},
                            {"shows_ends", print.op != "Print"},
                            {"stream", stream}},
                  .origin = print.origin,
                  .location = print.location};
}

void RegisterPrintingOps(OpLibrary& ops) {
  // These three have no decompositions: AsFormattedPrint turns them into the fourth.
  ops.Define(
         "Print(input: T, data: list(U)) -> output: T; message = '', first_n = -1, summarize = 3")
      .Shape(SameShape)
      .Stateful()
      .HasEffect()
      .Gradient([](Op, Value, Value dy) { return dy; });
  ops.Define("PrintV2(input: string); output_stream = 'stderr', end = '\n'")
      .Stateful()
      .HasEffect()
      .NoGradient();
  ops.Define(
         "StringFormat(inputs: list(T)) -> output: string; template = '%s', placeholder = '%s', "
         "summarize = 3")
      .Shape(ScalarShape)
      .NoGradient();
  // `texts` stand before, between and after the data.
  ops.Define(kFormattedPrint,
             "(is_wanted: bool, data: list(T)); texts: strings, summarize: int, shows_ends: bool, "
             "stream: int")
      .Stateful()
      .HasEffect()
      .NoGradient()
      .Lower(LowerPrint);
}

}  // namespace tracefuse
