#include "tools/cli/model_flags.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>

#include "absl/strings/str_join.h"
#include "graph/io/numpy/npy.h"
#include "tools/cli/suggestions.h"
#include "tools/cli/terminal.h"
#include "tracing/driver/option_text.h"
#include "tracing/driver/set_up.h"

namespace tracefuse::cli {
namespace {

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

ModelFlags& AddModelFlags(Command& command, bool path_is_required) {
  auto& flags = command.Keep<ModelFlags>();
  command.Option("MODEL", flags.path, "", "A TensorFlow, ONNX or TFLite model");
  if (path_is_required) command.Required();
  command
      .Option("--signature", flags.signatures, "KEY",
              "Default: serving_default, or the only one. A library can hold several")
      .Option("--inputs", flags.inputs_file, "FILE.npz",
              "Input values, keyed by node, node:port or signature key")
      .Option("--input", flags.inputs, "NAME=FILE.npy", "One input's value")
      .Option("--shape", flags.library.shapes, "NAME=1,8,3",
              "One input's shape, instead of a value")
      .Option("--dim", flags.library.dims, "NAME=1..512",
              "The range of a dim that a shape or the model names")
      .Option("--output", flags.outputs, "NAME",
              "Default: the signature's outputs, or the evident ones")
      .Choice("--device", flags.jit.device, DeviceNames(),
              "cpu (the default), reference, cuda, cuda:INDEX or cuda-sim", IsGpu)
      .Option("--threads", flags.jit.threads, "N",
              "Default: the usable cores, within any CPU quota")
      .Option("--cpu", flags.jit.cpu, "LEVEL", "Such as x86-64-v3. Default: this machine's")
      .Disable("--no-winograd", flags.jit.winograd,
               "Compute convolutions directly, which rounds less")
      .Flag("--fma", flags.jit.fma, "Let an elementwise a * b + c round only once")
      .Flag("--tf32", flags.jit.tf32, "Let a GPU round float32 products' operands to 10 bits")
      .Option("--precision", flags.jit.precision, "bf16",
              "Let products and convolutions round their operands to bfloat16")
      .Option("--weights", flags.jit.weights, "TYPE",
              "Store the weights of products as int8, int4, f16 or bf16")
      .Option("--min-cluster-size", flags.jit.min_cluster_size, "N",
              "Evaluate smaller clusters of ops instead of compiling them")
      .Disable("--no-constant-folding", flags.jit.constant_folding,
               "Fold only what shapes depend on")
      .Option("--disable-pass", flags.jit.disabled_passes, "NAME",
              "Skip a pass; `tracefuse passes` lists them")
      .Flag("--verify", flags.jit.verify, "Check the graph after every pass, and the plan");
  return flags;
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
  if (flags.signatures.size() > 1)
    return InvalidArgument("only `compile` takes several signatures");
  Selection selection{flags.signatures.empty() ? "" : flags.signatures[0], {}, flags.outputs};
  // --input and --shape override --inputs.
  const auto give = [&](const std::string& name, const Given& given) {
    const size_t position = std::ranges::find(selection.inputs, name) - selection.inputs.begin();
    if (position == selection.inputs.size()) selection.inputs.push_back(name);
    open.given_.resize(selection.inputs.size());
    Given& known = open.given_[position];
    const bool keeps_value =
        !given.value && known.value && Refine(known.value->dims(), *given.dims);
    known = {keeps_value ? known.value : given.value, given.dims};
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
  std::map<std::string, Dims> fed;
  for (const auto& [name, path] : inputs) {
    const absl::StatusOr<Tensor> value = ReadNpy(path);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(value.status(), "input '", name, "'"));
    give(name, {*value, fed[name] = value->dims()});
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<DimRange> ranges, ParseRanges(flags.library.dims));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto shapes, ParseShapes(flags.library.shapes, ranges));
  for (const auto& [name, dims] : shapes) {
    if (const auto value = fed.find(name); value != fed.end() && !Refine(value->second, dims)) {
      return InvalidArgument("--shape gives the input '", name, "' the shape ", Shape(dims),
                             ", but its value from --input has ", Shape(value->second));
    }
    give(name, {std::nullopt, dims});
  }

  TRACEFUSE_ASSIGN_OR_RETURN(open.binding_, Bind(*open.model_, selection));
  open.given_.resize(open.binding_.inputs.size());
  for (size_t i = 0; i < open.given_.size(); ++i) {
    Endpoint& input = open.binding_.inputs[i];
    auto& [value, dims] = open.given_[i];
    if (dims) TRACEFUSE_RETURN_IF_ERROR(CheckInputShape(input, *dims));
    if (std::ranges::count(shapes, input.name, &std::pair<std::string, Dims>::first) == 0) {
      const Shape named =
          WithNamedDims(dims ? Shape(*dims) : input.type.shape, input.dim_names, ranges);
      if (named.has_rank()) dims = named.dims();
    }
    if (input.type.dtype == DType::kInvalid)
      input.type.dtype = value ? value->dtype() : DType::kFloat32;
  }
  return open;
}

absl::Status OpenModel::OpenBatch() {
  has_open_batch_ = true;
  std::vector<Endpoint*> batched;
  for (Endpoint& input : binding_.inputs) {
    const Shape& shape = input.type.shape;
    if (shape.dim(0) == kUnknownDim && shape.rank() != 0) return absl::OkStatus();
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
  return batched.empty() ? InvalidArgument("--dynamic-batch needs an input that is no scalar")
                         : absl::OkStatus();
}

std::vector<Type> OpenModel::KnownInputTypes() const {
  std::vector<Type> types;
  for (size_t i = 0; i < given_.size(); ++i) {
    types.push_back(binding_.inputs[i].type);
    if (const std::optional<Dims>& dims = given_[i].dims) types.back().shape = *dims;
  }
  return types;
}

absl::StatusOr<std::vector<Type>> OpenModel::InputTypes() const {
  std::vector<Type> types = KnownInputTypes();
  for (size_t i = 0; i < types.size(); ++i) {
    const Endpoint& input = binding_.inputs[i];
    if (!IsNumeric(input.type.dtype)) {
      return InvalidArgument("input '", input.name, "' is of type ", input.type.dtype,
                             ", which is not supported; feed a tensor after it");
    }
    const bool is_batched =
        has_open_batch_ && types[i].shape.rank() > 0 && input.type.shape.dim(0) == kUnknownDim;
    if (types[i].shape.is_static() && !is_batched) continue;
    Dims dims = types[i].shape.dims();
    if (dims.empty() || std::count(dims.begin() + 1, dims.end(), kUnknownDim) > 0) {
      dims = UsualDims(types[i].shape);
      const std::string name =
          !dims.empty() && input.dim_names.size() == dims.size()
              ? input.dim_names[std::find(types[i].shape.dims().begin() + 1,
                                          types[i].shape.dims().end(), kUnknownDim) -
                                types[i].shape.dims().begin()]
              : "";
      return InvalidArgument(
          "input '", input.name, "' has the shape ", types[i].shape,
          "; give its dims, as in --shape ",
          ShellQuoted(
              Cat(input.name, "=", dims.empty() ? "1,224,224,3" : absl::StrJoin(dims, ","))),
          name.empty() ? "" : Cat(", or a range, as in --dim ", ShellQuoted(name + "=1..512")));
    }
    dims[0] = is_batched ? kUnknownDim : 1;
    types[i].shape = dims;
    if (is_batched) continue;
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
  // A dim has the size that a value gives it, and otherwise its largest.
  std::map<int64_t, int64_t> sizes;
  for (size_t i = 0; i < given_.size(); ++i) {
    for (int axis = 0; given_[i].value && axis < types[i].shape.rank(); ++axis) {
      const int64_t dim = types[i].shape.dim(axis);
      const int64_t size = given_[i].value->dims()[axis];
      if (!Varies(dim) || (MayEqual(dim, size) && sizes.emplace(dim, size).first->second == size))
        continue;
      return InvalidArgument("input '", binding_.inputs[i].name, "' gives the dim ", Dim(dim),
                             " the size ", size, ", but that must be from ", Least(dim), " to ",
                             Most(dim), ", and the same everywhere");
    }
  }
  std::vector<Tensor> values;
  for (size_t i = 0; i < given_.size(); ++i) {
    Dims dims = types[i].shape.dims();
    for (int64_t& dim : dims) dim = sizes.contains(dim) ? sizes[dim] : std::abs(Most(dim));
    const std::optional<Tensor>& value = given_[i].value;
    TRACEFUSE_ASSIGN_OR_RETURN(values.emplace_back(),
                               value ? ConvertInput(binding_.inputs[i], *value)
                                     : MadeUp({types[i].dtype, dims}, static_cast<int>(i)));
  }
  return values;
}

absl::StatusOr<Module> OpenModel::ToModule(const std::vector<Type>& inputs) const {
  Module module{.read_variable = model_->read_variable};
  TRACEFUSE_ASSIGN_OR_RETURN(module.graph, Cut(*model_, binding_));
  for (const Type& type : inputs) module.inputs.push_back({type});
  for (const Endpoint& input : binding_.inputs) module.input_names.push_back(input.name);
  for (const Endpoint& output : binding_.outputs) module.output_names.push_back(output.name);
  return module;
}

absl::StatusOr<WholeGraph> OpenModel::Whole(const PipelineOptions& options) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Type> types, InputTypes());
  TRACEFUSE_ASSIGN_OR_RETURN(Module module, ToModule(types));
  return LowerWhole(std::move(module), options, flags_.library);
}

absl::StatusOr<std::unique_ptr<Callable>> OpenModel::MakeCallable() const {
  // The inputs come once, so only dims that the flags give a range compile for that range.
  std::vector<Type> types = KnownInputTypes();
  for (Type& type : types) {
    Dims dims = type.shape.dims();
    std::ranges::replace(dims, kUnknownDim, 1);
    type.shape = dims;
  }
  TRACEFUSE_ASSIGN_OR_RETURN(Module module, ToModule(types));
  TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Compiler> compiler, MakeCompiler(flags_.jit));
  return Callable::Create(std::move(module), std::move(compiler), {flags_.jit});
}

}  // namespace tracefuse::cli
