#include "tools/cli/model_flags.h"

#include <algorithm>
#include <filesystem>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/base/limits.h"
#include "graph/io/numpy/npy.h"
#include "passes/partition/cluster.h"
#include "tools/cli/terminal.h"
#include "tracing/driver/set_up.h"

namespace tracefuse::cli {
namespace {

absl::StatusOr<Dims> ParseDims(const std::string& text) {
  Dims dims;
  for (absl::string_view dim :
       absl::StrSplit(text, absl::ByAnyChar(",x[]() "), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(dim, &dims.emplace_back()) || dims.back() < 0 ||
        dims.size() > kMaxRankInFile) {
      return InvalidArgument("'", text, "' is not a shape, such as 1,224,224,3");
    }
  }
  return dims;
}

// The values of a repeatable flag NAME=VALUE, in order. A name may not have two values.
absl::StatusOr<std::vector<Assignment>> Assignments(
    const char* flag, const std::vector<std::string>& texts, const char* form,
    absl::FunctionRef<bool(const Assignment&)> fits) {
  std::vector<Assignment> all;
  for (const std::string& text : texts) {
    const std::optional<Assignment> next = SplitAssignment(text, fits);
    if (!next) return InvalidArgument("'", text, "' is not of the form ", form);
    const auto earlier = std::ranges::find(all, next->name, &Assignment::name);
    if (earlier != all.end() && earlier->value != next->value) {
      return InvalidArgument(flag, " is given twice for the input '", next->name, "', as '",
                             earlier->value, "' and as '", next->value, "'");
    }
    all.push_back(*next);
  }
  return all;
}

// Floats lie in [0, 1), where few ops fail. Integers are 0 or 1, because they are often indices.
absl::StatusOr<Tensor> MadeUp(const Type& type, int seed) {
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(DType::kFloat32, type.shape.dims()));
  std::minstd_rand random(seed + 1);
  const bool is_whole = !IsFloat(RealDType(type.dtype));
  for (float& value : values.mutable_elements<float>()) {
    const auto bits = random() >> 8;
    value = is_whole ? static_cast<float>(bits % 2) : static_cast<float>(bits) / (1 << 23);
  }
  return ConvertInput({.type = type}, values);
}

}  // namespace

std::optional<Assignment> SplitAssignment(const std::string& text,
                                          absl::FunctionRef<bool(const Assignment&)> fits) {
  std::optional<Assignment> first;
  for (size_t at = text.find('=', 1); at != std::string::npos; at = text.find('=', at + 1)) {
    Assignment assignment{text.substr(0, at), text.substr(at + 1)};
    if (fits(assignment)) return assignment;
    if (!first) first = std::move(assignment);
  }
  return first;
}

DeviceOptions ModelFlags::device_options() const {
  return {.level = cpu,
          .threads = threads,
          .winograd = !no_winograd,
          .fma = fma,
          .verify = verify,
          .tf32 = tf32};
}

PipelineOptions ModelFlags::pipeline_options() const {
  return {.constant_folding = !no_constant_folding,
          .min_cluster_size = min_cluster_size,
          .disabled_passes = disabled_passes,
          .verify = verify};
}

ModelFlags& AddModelFlags(Command& command, bool path_is_required) {
  auto& flags = command.Keep<ModelFlags>();
  command.Option("MODEL", flags.path, "", "A TensorFlow, ONNX or TFLite model");
  if (path_is_required) command.Required();
  command.Option("--signature", flags.signature, "KEY", "Default: serving_default, or the only one")
      .Option("--inputs", flags.inputs_file, "FILE.npz",
              "Input values, keyed by node, node:port or signature key")
      .Option("--input", flags.inputs, "NAME=FILE.npy", "One input's value")
      .Option("--shape", flags.shapes, "NAME=1,8,3", "One input's shape, instead of a value")
      .Option("--output", flags.outputs, "NAME",
              "Default: the signature's outputs, or the evident ones")
      .Choice("--device", flags.device, DeviceNames(),
              "cpu (the default), reference, cuda or cuda-sim")
      .Option("--threads", flags.threads, "N", "Default: the usable cores, within any CPU quota")
      .Option("--cpu", flags.cpu, "LEVEL", "Such as x86-64-v3. Default: this machine's")
      .Flag("--no-winograd", flags.no_winograd, "Compute convolutions directly, which rounds less")
      .Flag("--fma", flags.fma, "Let an elementwise a * b + c round only once")
      .Flag("--tf32", flags.tf32, "Let a GPU round float32 products' operands to 10 bits")
      .Option("--min-cluster-size", flags.min_cluster_size, "N",
              "Evaluate smaller clusters of ops instead of compiling them")
      .Flag("--no-constant-folding", flags.no_constant_folding, "Fold only what shapes depend on")
      .Option("--disable-pass", flags.disabled_passes, "NAME",
              "Skip a pass; `tracefuse passes` lists them")
      .Flag("--verify", flags.verify, "Check the graph after every pass, and the plan");
  return flags;
}

absl::StatusOr<std::shared_ptr<Compiler>> MakeCompiler(const ModelFlags& flags) {
  return tracefuse::MakeCompiler(flags.device, flags.device_options());
}

absl::StatusOr<OpenModel> OpenModel::Open(const ModelFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(Model model, LoadAndSetUpModel(flags.path));
  return Open(flags, std::make_shared<Model>(std::move(model)));
}

absl::StatusOr<OpenModel> OpenModel::Open(const ModelFlags& flags,
                                          std::shared_ptr<const Model> model) {
  OpenModel open;
  open.flags_ = flags;
  open.model_ = std::move(model);
  Selection selection{flags.signature, {}, flags.outputs};
  // --input and --shape override --inputs.
  const auto give = [&](const std::string& name, const Given& given) {
    const size_t position = std::ranges::find(selection.inputs, name) - selection.inputs.begin();
    if (position == selection.inputs.size()) selection.inputs.push_back(name);
    open.given_.resize(selection.inputs.size());
    if (given.value || open.given_[position].dims != given.dims) open.given_[position] = given;
  };
  if (!flags.inputs_file.empty()) {
    TRACEFUSE_ASSIGN_OR_RETURN(const auto arrays, ReadNpz(flags.inputs_file));
    for (const auto& [name, value] : arrays) give(name, {value, value.dims()});
  }
  const auto names_file = [](const Assignment& input) {
    std::error_code ignored;
    return std::filesystem::exists(input.value, ignored);
  };
  TRACEFUSE_ASSIGN_OR_RETURN(const auto inputs,
                             Assignments("--input", flags.inputs, "NAME=FILE.npy", names_file));
  ShapeOverrides fed;
  for (const auto& [name, path] : inputs) {
    const absl::StatusOr<Tensor> value = ReadNpy(path);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(value.status(), "input '", name, "'"));
    give(name, {*value, fed[name] = value->dims()});
  }
  const auto has_dims = [](const Assignment& shape) { return ParseDims(shape.value).ok(); };
  TRACEFUSE_ASSIGN_OR_RETURN(const auto shapes,
                             Assignments("--shape", flags.shapes, "NAME=1,224,224,3", has_dims));
  for (const auto& [name, text] : shapes) {
    TRACEFUSE_ASSIGN_OR_RETURN(Dims dims, ParseDims(text));
    if (const auto value = fed.find(name); value != fed.end() && value->second != dims) {
      return InvalidArgument("--shape gives the input '", name, "' the shape ", Shape(dims),
                             ", but its value from --input has ", Shape(value->second));
    }
    give(name, {std::nullopt, std::move(dims)});
  }

  TRACEFUSE_ASSIGN_OR_RETURN(open.binding_, Bind(*open.model_, selection));
  open.given_.resize(open.binding_.inputs.size());
  for (size_t i = 0; i < open.given_.size(); ++i) {
    Endpoint& input = open.binding_.inputs[i];
    const auto& [value, dims] = open.given_[i];
    if (dims) TRACEFUSE_RETURN_IF_ERROR(CheckInputShape(input, *dims));
    if (input.type.dtype == DType::kInvalid)
      input.type.dtype = value ? value->dtype() : DType::kFloat32;
  }
  return open;
}

void OpenModel::OpenBatch() {
  std::vector<Endpoint*> batched;
  for (Endpoint& input : binding_.inputs) {
    const Shape& shape = input.type.shape;
    if (shape.dim(0) == kUnknownDim && shape.rank() != 0) return;
    if (shape.rank() > 0 && (batched.empty() || batched[0]->type.shape.dim(0) == shape.dim(0))) {
      batched.push_back(&input);
    }
  }
  for (Endpoint* input : batched) {
    PrintNote(Cat("taking the first dim of input '", input->name, "', ", input->type.shape,
                  ", as the batch"));
    Dims dims = input->type.shape.dims();
    dims[0] = kUnknownDim;
    input->type.shape = dims;
  }
}

std::vector<Type> OpenModel::KnownInputTypes() const {
  std::vector<Type> types;
  for (size_t i = 0; i < given_.size(); ++i) {
    types.push_back(binding_.inputs[i].type);
    if (const std::optional<Dims>& dims = given_[i].dims) types.back().shape = *dims;
  }
  return types;
}

absl::StatusOr<std::vector<Type>> OpenModel::InputTypes(const ShapeOverrides& overrides) const {
  std::vector<Type> types = KnownInputTypes();
  for (size_t i = 0; i < types.size(); ++i) {
    const Endpoint& input = binding_.inputs[i];
    if (!IsNumeric(input.type.dtype)) {
      return InvalidArgument("input '", input.name, "' is of type ", input.type.dtype,
                             ", which is not supported; feed a tensor after it");
    }
    if (const auto dims = overrides.find(input.name); dims != overrides.end()) {
      TRACEFUSE_RETURN_IF_ERROR(CheckInputShape(input, dims->second));
      types[i].shape = dims->second;
    }
    if (types[i].shape.is_static()) continue;
    Dims dims = types[i].shape.dims();
    if (dims.empty() || std::count(dims.begin() + 1, dims.end(), kUnknownDim) > 0) {
      std::ranges::replace(dims, kUnknownDim, 1);
      return InvalidArgument(
          "input '", input.name, "' has the shape ", types[i].shape,
          "; give its dims, as in --shape ",
          ShellQuoted(
              Cat(input.name, "=", dims.empty() ? "1,224,224,3" : absl::StrJoin(dims, ","))));
    }
    dims[0] = 1;
    types[i].shape = dims;
    PrintNote(Cat("taking input '", input.name, "' as ", types[i].shape,
                  "; --shape sets another batch size"));
  }
  return types;
}

absl::StatusOr<std::vector<Tensor>> OpenModel::InputValues(bool make_up) const {
  std::string missing;
  for (size_t i = 0; i < given_.size() && !make_up; ++i) {
    if (!given_[i].value)
      missing += Cat("\n  --input ", ShellQuoted(binding_.inputs[i].name + "=FILE.npy"), "  (",
                     binding_.inputs[i].type, ")");
  }
  if (!missing.empty())
    return InvalidArgument("the outputs need values that are not given:", missing);
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Type> types, InputTypes());
  std::vector<Tensor> values;
  for (size_t i = 0; i < given_.size(); ++i) {
    const std::optional<Tensor>& value = given_[i].value;
    TRACEFUSE_ASSIGN_OR_RETURN(values.emplace_back(), value
                                                          ? ConvertInput(binding_.inputs[i], *value)
                                                          : MadeUp(types[i], static_cast<int>(i)));
  }
  return values;
}

absl::StatusOr<PureGraph> OpenModel::Optimized(const std::vector<Type>& inputs,
                                               const PipelineOptions& options) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cut, Cut(*model_, binding_));
  TRACEFUSE_ASSIGN_OR_RETURN(PureGraph pure, Normalize(*cut, model_->read_variable, options));
  std::vector<Argument> arguments;
  for (const Type& type : inputs) arguments.push_back({type});
  for (const StateValue& value : pure.state) arguments.push_back(Argument::ShapeOf(value.initial));
  TRACEFUSE_ASSIGN_OR_RETURN(pure.graph, Optimize(pure.graph, arguments, options));
  return pure;
}

absl::StatusOr<WholeModel> OpenModel::Whole(const ShapeOverrides& overrides,
                                            const std::optional<PipelineOptions>& options) const {
  const PipelineOptions chosen = options.value_or(flags_.pipeline_options());
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Type> types, InputTypes(overrides));
  TRACEFUSE_ASSIGN_OR_RETURN(PureGraph pure, Optimized(types, chosen));
  TRACEFUSE_RETURN_IF_ERROR(CheckNeedsNoHost(*pure.graph));
  for (size_t i = 0; i < pure.state.size(); ++i) {
    const Value& next = pure.graph->results[binding_.outputs.size() + i];
    if (next.dims() == pure.state[i].initial.dims()) continue;
    return InvalidArgument("the variable '", pure.state[i].name,
                           "' changes its shape, so it needs the host");
  }
  WholeModel whole{.state = std::move(pure.state)};
  TRACEFUSE_ASSIGN_OR_RETURN(whole.primitives, ToPrimitives(pure.graph, chosen));
  for (const Endpoint& input : binding_.inputs) whole.input_names.push_back(input.name);
  for (const Endpoint& output : binding_.outputs) whole.output_names.push_back(output.name);
  return whole;
}

absl::StatusOr<std::unique_ptr<Callable>> OpenModel::MakeCallable() const {
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cut, Cut(*model_, binding_));
  TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Compiler> compiler, MakeCompiler(flags_));
  return Callable::Create(*cut, std::move(compiler), flags_.pipeline_options(),
                          model_->read_variable);
}

}  // namespace tracefuse::cli
