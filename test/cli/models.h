// Small models that are built and named as the exporters' large ones are.
#pragma once

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "test/importers/onnx_text.h"
#include "test/importers/tflite_builder.h"

namespace tracefuse::testing {

// Numbers that are the same for the same seed, as "{1,2}".
inline std::string Numbers(int count, int seed, int changed = -1, double change = 0) {
  std::vector<double> numbers;
  for (int i = 0; i < count; ++i)
    numbers.push_back(((i + seed) * (i + 3 * seed + 7) % 17 - 8) / 8.0 +
                      (i == changed ? change : 0));
  return Cat("{", absl::StrJoin(numbers, ","), "}");
}

// ResNet-50's layers under Keras's names, with 2 to 5 channels in its four stages.
inline std::string KerasResNet() {
  std::string text = "image = Placeholder() dtype=float32 shape=shape[1,4,4,3]\n";
  const auto add = [&](const std::string& layer, const std::string& leaf, const std::string& rest) {
    const std::string name = Cat("resnet50/", layer, "/", leaf);
    text += Cat(name, " = ", rest, "\n");
    return name;
  };
  const auto convolve = [&](const std::string& stem, const std::string& x, int from, int to) {
    const std::string w =
        add(stem + "_conv", "kernel",
            Cat("Const() value=float32[1,1,", from, ",", to, "]", Numbers(from * to, 1)));
    const std::string y =
        add(stem + "_conv", "convolution",
            Cat("Conv2D(", x, ", ", w, ") T=float32 strides=[1,1,1,1] padding='SAME'"));
    const std::string b =
        add(stem + "_bn", "beta", Cat("Const() value=float32[", to, "]", Numbers(to, 2)));
    const std::string shift = add(stem + "_bn", "batchnorm/neg", Cat("Neg(", b, ") T=float32"));
    return add(stem + "_bn", "batchnorm/add", Cat("AddV2(", y, ", ", shift, ") T=float32"));
  };
  const auto relu = [&](const std::string& layer, const std::string& x) {
    return add(layer, "Relu", Cat("Relu(", x, ") T=float32"));
  };
  std::string x = relu("conv1_relu", convolve("conv1", "image", 3, 6));
  int channels = 6;
  for (const auto& [stage, blocks] : {std::pair(2, 3), {3, 4}, {4, 6}, {5, 3}}) {
    for (int block = 1; block <= blocks; ++block) {
      const std::string stem = Cat("conv", stage, "_block", block, "_");
      std::string y = relu(stem + "1_relu", convolve(stem + "1", x, channels, 2));
      y = convolve(stem + "3", relu(stem + "2_relu", convolve(stem + "2", y, 2, 2)), 2, stage);
      if (block == 1) x = convolve(stem + "0", x, channels, stage);
      x = relu(stem + "out", add(stem + "add", "Add", Cat("AddV2(", x, ", ", y, ") T=float32")));
      channels = stage;
    }
  }
  return ToPbtxt(Cat(text, "scores = Identity(", x, ") T=float32"));
}

// Six layers that all read one mask, and that compute shapes. The odd ones get their scopes as
// PyTorch's newer exporter gives them.
inline std::string OnnxEncoder() {
  std::string text = "input h0 float32[batch,tokens,2]\ninput mask float32[batch,tokens,1]\n";
  for (int i = 0; i < 6; ++i) {
    text += absl::StrReplaceAll(R"(w# = float32[2,2]{1,0,1,-1}
      p# = MatMul(h#, w#)
      s# = Shape(p#)
      r# = Reshape(p#, s#)
      m# = Mul(r#, mask)
      h$ = Add(m#, h#)
    )",
                                {{"#", Cat(i)}, {"$", Cat(i + 1)}});
  }
  proto::onnx::Model model = OnnxText(text + "output h6").ToModel(18);
  int count = 0;
  for (proto::onnx::Node& node : *model.mutable_graph()->mutable_node()) {
    const int layer = count++ / 5;
    node.set_name(Cat("node_", count));
    if (layer % 2 == 0) node.set_name(Cat("/encoder/layer.", layer, "/", node.op_type()));
    if (layer % 2 == 0) continue;
    auto& scopes = *node.add_metadata_props();
    scopes.set_key("pkg.torch.onnx.name_scopes");
    scopes.set_value(Cat("['', 'encoder', 'encoder.layer.", layer, "', 'op']"));
  }
  return model.SerializeAsString();
}

// Each layer doubles four numbers, and swaps them in pairs. Quantised, it has steps of 1/16.
inline std::string LiteChain(int layers, DType dtype) {
  constexpr int kFullyConnected = 9;
  const bool is_quantized = dtype == DType::kInt8;
  const LiteTensor row =
      is_quantized ? LiteTensor{{1, 4}, dtype, {1.0 / 16}, {-3}} : LiteTensor{{1, 4}};
  const Dims swaps = {0, 2, 0, 0, 2, 0, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0};
  LiteBuilder builder;
  int x = builder.Input(row);
  for (int i = 0; i < layers; ++i) {
    const int w = is_quantized
                      ? builder.Constant(Int8s({4, 4}, swaps), {1})
                      : builder.Constant(Tensor::Of<float>({4, 4}, {swaps.begin(), swaps.end()}));
    x = builder.Op(kFullyConnected, {x, w, -1}, {row});
  }
  return builder.Bytes({x});
}

}  // namespace tracefuse::testing
