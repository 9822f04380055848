// The values that a loaded model's variables start with.
#include <nlohmann/json.hpp>

#include "graph/io/tensorflow/checkpoint.h"
#include "test/cli/program.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

// The saver restores `a` from the key "b", and `b` from "a". A warm start comes before it.
constexpr char kGraph[] = R"(
  a = VarHandleOp() dtype=float32 shape=shape[] shared_name='a'
  b = VariableV2() dtype=float32 shape=shape[]
  local = VarHandleOp() dtype=float32 shape=shape[] shared_name='local'
  file = Const() value=string[]{'model'}
  slices = Const() value=string[2]{''}
  warm/names = Const() value=string[2]{'a','local'}
  warm/read = RestoreV2(file, warm/names, slices)
  warm/a = AssignVariableOp(a, warm/read)
  warm/local = AssignVariableOp(local, warm/read:1)
  save/names = Const() value=string[2]{'b','a'}
  save/read = RestoreV2(file, save/names, slices)
  save/a = AssignVariableOp(a, save/read)
  save/b = Assign(b, save/read:1) T=float32
  save/all = NoOp(^save/a, ^save/b)
  read_a = ReadVariableOp(a) dtype=float32
  read_b = Identity(b) T=float32
  read_local = ReadVariableOp(local) dtype=float32
  ten = Const() value=float32[]{10}
)";
constexpr char kSaver[] = "saver_def { restore_op_name: 'save/all' sharded: true }";

std::string Collection(const char* key) {
  return Cat("collection_def { key: '", key, "' value { node_list { value: 'set_up' } } }");
}

class Variables : public ProgramTest {
 protected:
  Variables() {
    const CheckpointFiles files = SerializeCheckpoint(
        {{"a", Floats({}, {1})}, {"b", Floats({}, {2})}, {"local", Floats({}, {3})}});
    scratch_.Write("m/variables/variables.index", files.index);
    scratch_.Write("m/variables/variables.data-00000-of-00001", files.shard);
  }

  void Save(const std::string& more_nodes, const std::string& fields) const {
    scratch_.Write("m/saved_model.pbtxt", Cat("meta_graphs { graph_def {",
                                              ToPbtxt(kGraph + more_nodes), "} ", fields, " }"));
  }
  void SaveWithSetUp(const std::string& nodes) const {
    Save(nodes, kSaver + Collection("saved_model_main_op"));
  }

  double ValueOf(const std::string& output) const {
    const std::string text = Output("tracefuse run m --json --output " + output);
    return nlohmann::json::parse(text)["outputs"][0]["first"][0];
  }
  std::string Refusal(const std::string& arguments) const {
    const Outcome outcome = Shell("tracefuse run " + arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    return outcome.err;
  }
};

TEST_F(Variables, OnlyTheSaversRestoreOpSaysWhichTensorIsWhose) {
  Save(
      "twin = VarHandleOp() dtype=float32 shape=shape[] shared_name='a'\n"
      "read_twin = ReadVariableOp(twin) dtype=float32",
      kSaver);
  EXPECT_EQ(ValueOf("read_a"), 2);
  EXPECT_EQ(ValueOf("read_b"), 1);
  EXPECT_EQ(ValueOf("read_twin"), 2);
  EXPECT_THAT(Refusal("m --output read_local"), HasSubstr("saver does not restore it"));
}

TEST_F(Variables, WithoutASaverTensorsGoByTheVariablesNames) {
  Save("", "");
  EXPECT_EQ(ValueOf("read_a"), 1);
  EXPECT_EQ(ValueOf("read_local"), 3);
}

TEST_F(Variables, ASaverThatComputesAValueIsRefused) {
  Save("minus = Neg(save/read) T=float32\n other = AssignVariableOp(a, minus)",
       "saver_def { restore_op_name: 'other' }");
  EXPECT_THAT(Refusal("m --output read_a"), HasSubstr("computes its value"));
}

TEST_F(Variables, TheSetUpOpRunsOnceUnderEachOfItsNames) {
  for (const std::string& name :
       {Collection("saved_model_main_op"), Collection("legacy_init_op"),
        std::string("signature_def { key: '__saved_model_init_op' value { outputs { "
                    "key: '__saved_model_init_op' value { name: 'set_up' } } } }")}) {
    Save(R"(add = AssignAddVariableOp(a, read_b)
            fill = AssignVariableOp(local, ten)
            set_up = NoOp(^add, ^fill))",
         kSaver + name);
    EXPECT_EQ(ValueOf("read_a"), 2 + 1);
    EXPECT_EQ(ValueOf("read_b"), 1);
    EXPECT_EQ(ValueOf("read_local"), 10);
  }
}

TEST_F(Variables, TheSetUpOpKeepsItsOrderThroughCallsAndReferences) {
  SaveWithSetUp(R"(
    first = AssignAdd(b, ten) T=float32
    copy = Identity(first) T=float32
    set_up = StatefulPartitionedCall(a, copy) f=@add Tin=types[resource,float32] Tout=types[float32]
    function add(handle, x)
      write = AssignAddVariableOp(handle, x)
    return x)");
  EXPECT_EQ(ValueOf("read_b"), 11);
  EXPECT_EQ(ValueOf("read_a"), 13);
}

TEST_F(Variables, OnlyTheNeededPartOfTheSetUpOpMustBeSupported) {
  SaveWithSetUp(R"(
    table = HashTableV2()
    fill = InitializeTableFromTextFileV2(table, file)
    known = AssignVariableOp(a, ten, ^fill)
    size = LookupTableSizeV2(table, ^fill)
    unknown = AssignVariableOp(local, size)
    odd = OddUpdate(b)
    set_up = NoOp(^known, ^unknown, ^odd))");
  EXPECT_EQ(ValueOf("read_a"), 10);
  EXPECT_THAT(Refusal("m --output read_local"), HasSubstr("HashTableV2"));
  EXPECT_THAT(Refusal("m --output read_b"), HasSubstr("OddUpdate"));
}

TEST_F(Variables, ACheckpointWithoutAGraphIsNotCalledDamaged) {
  for (const char* end : {"", "/variables", "/variables.index", "/variables.data-00000-of-00001"})
    EXPECT_THAT(Refusal(Cat("m/variables", end)), HasSubstr("values of variables but no graph"));
}

TEST_F(Variables, OptimizeFreezesStateThatAnOutputReadsOnlyWhenAsked) {
  Save(
      "step = AssignAddVariableOp(a, ten)\n count = ReadVariableOp(a, ^step) dtype=float32\n"
      "unrelated = Identity(ten, ^step) T=float32",
      kSaver);
  const Outcome refused = Shell("tracefuse optimize m --output count -o frozen.pb");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("keeps no state"));
  Output("tracefuse optimize m --output unrelated -o frozen.pb");
  EXPECT_THAT(Output("tracefuse optimize m --output count -o frozen.pb --freeze-state && "
                     "tracefuse run frozen.pb"),
              HasSubstr(" 12\n"));
}

}  // namespace
}  // namespace tracefuse::testing
