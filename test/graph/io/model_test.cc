// Loading and saving graphs, and reading checkpoints.
#include <leveldb/env.h>
#include <leveldb/table_builder.h>

#include <bit>
#include <random>

#include "graph/io/tensorflow/export.h"
#include "graph/ir/walk.h"
#include "test/support/scratch.h"
#include "test/support/text_graph.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

constexpr char kGraph[] = R"(
  y = PartitionedCall(x, w) f=@scale Tin=types[float32,float32] Tout=types[float32]
  x = Placeholder() dtype=float32 shape=shape[?,3]
  w = Const() value=float32[3]{1,2}
  function scale(a, b)
    product = Mul(a, b) T=float32
  return product:z:0)";

const Node& NodeNamed(const Model& model, const std::string& name) {
  return **std::ranges::find(model.graph->nodes(), name, &Node::name);
}

TEST(Import, SortsNodesAndLinksFunctions) {
  const Model model = Parse(kGraph);
  EXPECT_EQ(model.graph->nodes().back()->name(), "y");
  EXPECT_EQ(Bodies(NodeNamed(model, "y").attrs())[0]->results[0].node()->op(), "Mul");
}

TEST(Import, RepeatsAConstantsLastValue) {
  EXPECT_EQ(*NodeNamed(Parse(kGraph), "w").output().constant(), Floats({3}, {1, 2, 2}));
}

TEST(Import, AnOldPlaceholdersEmptyShapeIsUnknown) {
  const std::string node = "node " + NodeText("x = Placeholder() dtype=float32 shape=shape[]");
  EXPECT_EQ(NodeNamed(Must(ParseModel(node + "versions { producer: 21 }")), "x").output().shape(),
            Shape());
  EXPECT_EQ(NodeNamed(Must(ParseModel(node + "versions { producer: 22 }")), "x").output().shape(),
            Shape::Scalar());
}

TEST(Import, NamesWhatIsWrong) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\n<!DOCTYPE html>", "HTML"},
      {"\x89HDF\r\n", "Keras"},
      {"node {\n name: 'x\n}", "line 2"},
      {"\n\x7f\n\1x\x12", "truncated"},
      {ToPbtxt("a = Neg(b)\n b = Neg(a)"), "'a' reads 'b' reads 'a'"},
      {ToPbtxt("a = Neg(b)"), "input 'b' does not exist"},
      {ToPbtxt("a = NoOp()\n a = NoOp()"), "same name 'a'"},
      {ToPbtxt("a = Const() value=int32[]{1}\n b = Neg(a:1)"), "only 1 output"},
      {ToPbtxt("a = Unpack() num=65537"), "exceed the limit of 65536"},
      {ToPbtxt("a = Odd()\n b = Neg(a:65536)"), "past the limit of 65536"},
      {"node { attr { value { tensor { flaot_val: 2 } } } }",
       "TensorProto has no field 'flaot_val'; did you mean 'float_val'?"},
      {"node { name: 'a' op: 'NoOp' after: 'b' }", "NodeDef has no field 'after'"},
      {"node { attr { value { type: DT_FLAOT } } }", "DT_FLAOT"},
  };
  for (const auto& [bytes, message] : cases)
    EXPECT_THAT(ErrorOf(ParseModel(bytes)), HasSubstr(message));
}

TEST(Import, RefusesASmallFileWithMillionsOfOutputs) {
  std::string graph;
  for (int i = 0; i < 1000; ++i) graph += Cat("a", i, " = Unpack() num=65536\n");
  EXPECT_THAT(ErrorOf(ParseModel(ToPbtxt(graph))), HasSubstr("outputs after their first exceed"));
}

TEST(Import, RefusesASmallFileWhoseConstantsWouldFillTheMemory) {
  std::string graph;
  for (int i = 0; i < 100; ++i) graph += Cat("a", i, " = Const() value=float32[500000000]{1}\n");
  EXPECT_THAT(ErrorOf(ParseModel(ToPbtxt(graph))), HasSubstr("constants together exceed"));

  const Model texts =
      Parse(Cat("a = Const() value=string[9000000]{'", std::string(9000, 'x'), "'}"));
  EXPECT_THAT(NodeNamed(texts, "a").attrs().Get<std::string>(kFaultAttr),
              HasSubstr("constant exceeds the limit"));
}

TEST(Import, TakesAByteOrderMarkAndTheFieldsThatItDoesNotNeed) {
  const Model model =
      Must(ParseModel("\xef\xbb\xbf# A note.\r\n"
                      R"(meta_graphs {
    meta_info_def { stripped_op_list { op { name: 'NoOp' } } stripped_default_attrs: true }
    graph_def {
      node { name: 'a' op: 'NoOp' experimental_type { type_id: TFT_PRODUCT } }
      debug_info { files: 'train.py' }
    }
    collection_def { key: 'assets' value { any_list { value { [a.b/c.D] { filename: 'x' } } } } }
    object_graph_def { nodes { children { node_id: 1 } } } })"));
  EXPECT_EQ(model.graph->nodes().size(), 1);
}

TEST(Import, AKeyWithTwoValuesIsAFault) {
  const auto fault = [](const std::string& graph) {
    return NodeNamed(Parse(graph), "a").attrs().String(kFaultAttr);
  };
  EXPECT_EQ(fault("a = Placeholder() dtype=int32 dtype=int32"), "");
  EXPECT_THAT(fault("a = Placeholder() dtype=int32 dtype=bool"),
              HasSubstr("'dtype' is given twice"));
  EXPECT_THAT(
      fault("a = PartitionedCall() f=@g\n function g(x)\n return x\n function g()\n return"),
      HasSubstr("two different functions have the name 'g'"));
}

TEST(Import, DamagedFilesAreLoadedOrRefused) {
  const std::string bytes = Must(SerializeGraph(*Parse(kGraph).graph, Encoding::kBinary));
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = bytes;
    damaged[random() % bytes.size()] = static_cast<char>(random());
    refused += ParseModel(damaged).ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 2000);
}

TEST(Export, AGraphSurvivesBothEncodings) {
  const std::string text = Must(SerializeGraph(*Parse(kGraph).graph, Encoding::kText));
  const std::string binary = Must(SerializeGraph(*Must(ParseModel(text)).graph, Encoding::kBinary));
  EXPECT_THAT(text, HasSubstr("product:z:0"));
  EXPECT_EQ(Must(SerializeGraph(*Must(ParseModel(binary)).graph, Encoding::kText)), text);
}

TEST(Export, UnknownFieldsSurviveInBinary) {
  const Scratch scratch;
  const std::string bytes =
      Must(SerializeGraph(*Parse(kGraph).graph, Encoding::kBinary)) + "\x7a\3new";
  EXPECT_EQ(Must(SerializeStoredGraph(scratch.Write("a.pb", bytes), Encoding::kBinary)), bytes);
}

// A SavedModel whose variable `v`, the bytes "123456789", is stored under the key "layer/kernel".
class SavedModelTest : public ::testing::Test {
 protected:
  SavedModelTest() {
    scratch_.Write("m/1/saved_model.pbtxt", Cat("meta_graphs { graph_def {", ToPbtxt(R"(
      v = VarHandleOp() dtype=uint8 shape=shape[9]
      names = Const() value=string[1]{'layer/kernel'}
      slices = Const() value=string[1]{''}
      restore = RestoreV2(names, names, slices)
      assign = AssignVariableOp(v, restore))"),
                                                "} saver_def { restore_op_name: 'assign' } "
                                                "signature_def { key: 'serve' value { outputs { "
                                                "key: 'out' value { name: 'v:0' } } } } }"));
    scratch_.Write(kShard, "123456789");

    // The published check value of CRC-32C, masked as a checkpoint stores it.
    const uint32_t checksum = std::rotr(0xe3069283U, 15) + 0xa282ead8U;
    leveldb::WritableFile* file = nullptr;
    EXPECT_TRUE(leveldb::Env::Default()
                    ->NewWritableFile(scratch_.Path("m/1/variables/variables.index"), &file)
                    .ok());
    const std::unique_ptr<leveldb::WritableFile> owner(file);
    leveldb::TableBuilder table({}, file);
    table.Add("", "\x08\1");
    table.Add("layer/kernel", "\x08\4\x12\4\x12\2\x08\x09\x28\x09\x35" +
                                  std::string(reinterpret_cast<const char*>(&checksum), 4));
    EXPECT_TRUE(table.Finish().ok() && file->Close().ok());
  }

  absl::StatusOr<Tensor> ReadVariable(const std::string& path = "m/1") const {
    const Model model = Must(LoadModel(scratch_.Path(path)));
    return model.read_variable(NodeNamed(model, "v"));
  }

  static constexpr char kShard[] = "m/1/variables/variables.data-00000-of-00001";
  Scratch scratch_;
};

TEST_F(SavedModelTest, IsFoundFromItsFileFolderOrParent) {
  for (const char* path : {"m/1/saved_model.pbtxt", "m/1/", "m"}) {
    EXPECT_EQ(Must(ReadVariable(path)),
              Tensor::Of<uint8_t>({9}, {49, 50, 51, 52, 53, 54, 55, 56, 57}));
  }
  EXPECT_EQ(Must(LoadModel(scratch_.Path("m"))).signatures.at(0).outputs.at(0).tensor, "v:0");
}

TEST_F(SavedModelTest, RefusesAnIndexWhoseFooterClaimsAHugeBlock) {
  const std::string name = "m/1/variables/variables.index";
  std::string index = ReadText(scratch_.Path(name));
  index.replace(index.size() - 48, 13, std::string(3, '\0') + std::string(9, '\xff') + '\1');
  scratch_.Write(name, index);
  EXPECT_THAT(ErrorOf(ReadVariable()), HasSubstr("its footer points outside it"));
}

TEST_F(SavedModelTest, NamesADamagedCheckpoint) {
  scratch_.Write(kShard, "123456780");
  EXPECT_THAT(ErrorOf(ReadVariable()), HasSubstr("checksum of 'layer/kernel'"));
  scratch_.Write(kShard, "1234");
  EXPECT_THAT(ErrorOf(ReadVariable()), HasSubstr("truncated"));
  std::filesystem::remove_all(scratch_.Path("m/1/variables"));
  EXPECT_THAT(ErrorOf(ReadVariable()), HasSubstr("checkpoint is missing"));
}

}  // namespace
}  // namespace tracefuse::testing
