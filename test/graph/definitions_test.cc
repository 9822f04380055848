// Holds the op table against TensorFlow's definitions, and the updates of variables against its
// results.
#include <gmock/gmock.h>

#include <set>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/ir/signature.h"
#include "graph/ops/functions.h"
#include "graph/primitives/evaluator.h"
#include "test/graph/op_table.h"

namespace tracefuse::testing {
namespace {

// As op_definitions.txt spells it.
std::string Spelt(const Attr& attr) {
  if (const auto* text = std::get_if<std::string>(&attr)) {
    return Cat("'", absl::StrReplaceAll(*text, {{"%", "%25"}, {"\n", "%0A"}}), "'");
  }
  if (const auto* truth = std::get_if<bool>(&attr)) return *truth ? "true" : "false";
  return ToString(attr);
}

TEST(Definitions, EachOfTensorFlowsAttrsIsInertOrDeclaredWithItsDefault) {
  std::set<std::string> recorded;
  for (const std::vector<std::string>& line : RecordedLines("op_definitions.txt")) {
    const OpDef* def = FindOp(*recorded.insert(line[0]).first);
    ASSERT_NE(def, nullptr) << line[0];
    for (size_t i = 1; i < line.size(); ++i) {
      const std::vector<std::string> parts = absl::StrSplit(line[i], ':');
      const std::string& name = parts[0];
      if (std::ranges::count(def->inert_attrs, name) > 0) continue;
      EXPECT_EQ(std::ranges::count(def->attrs, name, &AttrDef::name), 1)
          << def->name << ' ' << name;
      if (parts[2].empty()) continue;
      const Attr* own = def->defaults.Find(name);
      EXPECT_EQ(own != nullptr ? Spelt(*own) : "no default", parts[2]) << def->name << ' ' << name;
    }
  }
  for (const OpDef* def : AllOps()) EXPECT_TRUE(recorded.contains(def->name)) << def->name;
}

TEST(Definitions, AnyOtherAttrIsRefusedByName) {
  const Tensor x = Tensor::Full(DType::kFloat32, {1, 1}, 2);
  const auto product = [&](const char* attr) {
    return EvaluateOp({.op = "MatMul", .attrs = {{attr, true}}}, {x, x}).status();
  };
  EXPECT_THAT(std::string(product("transpose_c").message()), ::testing::HasSubstr("'transpose_c'"));
  EXPECT_TRUE(product("grad_a").ok());
  EXPECT_TRUE(product("_annotation").ok());
}

absl::StatusOr<std::vector<Tensor>> Updated(const OpDef& def, const OpRow& row) {
  AttrMap attrs = row.attrs;
  TRACEFUSE_RETURN_IF_ERROR(BindSignature(def, Values(row.inputs.size()), attrs));
  Builder builder(Builder::Mode::kLower);
  Values operands;
  for (const Tensor& input : row.inputs) operands.push_back(Constant(input));
  Values next;
  builder.Guard([&] { next = def.update({def, operands, attrs, {}}); });
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, builder.Finish(next));
  return Evaluate(*graph, {});
}

TEST(Updates, MatchTensorFlowOnResourcesAndOnReferences) {
  std::set<std::string> covered;
  for (const OpRow& row : UpdateRows()) {
    for (const std::string& name : {row.op, row.op.substr(std::string("Resource").size())}) {
      SCOPED_TRACE(name);
      const OpDef* def = FindOp(name);
      ASSERT_TRUE(def != nullptr || name != row.op);
      if (def == nullptr) continue;  // The newest optimisers take only resources.
      covered.insert(name);
      const auto found = Updated(*def, row);
      ASSERT_EQ(found.status(), absl::OkStatus());
      ASSERT_EQ(found->size(), row.expected.size());
      for (size_t i = 0; i < found->size(); ++i) ExpectClose(found->at(i), row.expected[i]);
    }
  }
  for (const OpDef* def : AllOps()) {
    // Models that TensorFlow wrote cover those of tables and generators, in test/importers.
    const bool has_model =
        ::testing::Value(def->name, ::testing::ContainsRegex("^(Assign|Rng|Stateful)|Table"));
    EXPECT_TRUE(!def->update || has_model || covered.contains(def->name)) << def->name;
  }
}

TEST(Updates, ASparseStepRefusesARepeatedIndex) {
  const Tensor table = Tensor::Full(DType::kFloat32, {3}, 1);
  const OpRow row{.inputs = {table, table, Tensor::Scalar(0.5F),
                             Tensor::Full(DType::kFloat32, {2}, 1),
                             Tensor::Of<int32_t>({2}, {1, 1})}};
  EXPECT_THAT(std::string(Updated(*FindOp("SparseApplyAdagrad"), row).status().message()),
              ::testing::HasSubstr("repeated"));
}

}  // namespace
}  // namespace tracefuse::testing
