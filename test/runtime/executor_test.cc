// Clusters round host ops: what is compiled, and how often.
#include "codegen/cpu_compiler.h"
#include "passes/partition/cluster.h"
#include "test/support/run_graph.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

struct CountingCompiler : Compiler {
  absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) override {
    ++count;
    return inner->Compile(std::move(primitives));
  }
  int count = 0;
  std::unique_ptr<Compiler> inner = MakeReferenceCompiler();
};

// A detector in miniature: a heavy head, a choice of rows by their data, and a heavy tail.
constexpr char kDetector[] = R"(
  x = Placeholder() dtype=float32 shape=shape[150,32]
  w = Const() value=float32[32,32]{1}
  last = Const() value=int32[]{1}
  zero = Const() value=float32[]{0}
  head = MatMul(x, w)
  score = Max(head, last)
  keep = Greater(score, zero)
  found = Where(keep)
  boxes = GatherNd(head, found)
  tail = MatMul(boxes, w)
)";

// Row i holds i + 1 for the first `count` rows, and then zeros.
Tensor Frame(int count) {
  Tensor frame(DType::kFloat32, {150, 32});
  for (int row = 0; row < count; ++row)
    frame.mutable_elements<float>()[row * 32L] = static_cast<float>(row + 1);
  return frame;
}

class ExecutorTest : public ::testing::Test {
 protected:
  std::unique_ptr<Callable> Make(const std::string& graph, const PipelineOptions& options = {}) {
    return Must(Callable::Create({.graph = Must(CutAtY(Parse(graph)))}, compiler_, options));
  }
  std::shared_ptr<CountingCompiler> compiler_ = std::make_shared<CountingCompiler>();
};

TEST_F(ExecutorTest, AnyCountOfRowsNeedsOnlyAFewCompilations) {
  const auto callable = Make(Cat(kDetector, "y = Max(tail, last)"));
  for (int count = 0; count <= 150; count += 3) {
    std::vector<float> expected;
    for (int row = 1; row <= count; ++row) expected.push_back(32.F * static_cast<float>(row));
    ASSERT_EQ(Must(callable->Call({Frame(count)}))[0], Floats({count}, expected));
  }
  EXPECT_EQ(compiler_->count, 1 + 3);  // The head, and the tail for three batch sizes.
}

TEST_F(ExecutorTest, TwoHundredBoxCountsAfterSuppressionStopCompiling) {
  const auto callable = Make(R"(
    boxes = Placeholder() dtype=float32 shape=shape[200,4]
    logits = Placeholder() dtype=float32 shape=shape[200]
    most = Const() value=int32[]{200}
    half = Const() value=float32[]{0.5}
    first = Const() value=int32[]{0}
    w = Const() value=float32[4,256]{1}
    scores = Sigmoid(logits)
    kept = NonMaxSuppressionV3(boxes, scores, most, half, half)
    chosen = GatherV2(boxes, kept, first)
    y = MatMul(chosen, w)
  )");
  std::vector<float> corners;
  for (float x = 0; x < 400; x += 2) corners.insert(corners.end(), {0, x, 1, x + 1});
  std::vector<float> logits(200, -1);
  for (int count = 1; count <= 200; ++count) {
    logits[count - 1] = 1;
    const Tensor y = Must(callable->Call({Floats({200, 4}, corners), Floats({200}, logits)}))[0];
    ASSERT_EQ(y.dims(), (Dims{count, 256}));
    ASSERT_EQ(y.DoubleAt(y.size() - 1), 4 * (count - 1) + 2);
  }
  EXPECT_LE(compiler_->count, 1 + 4);  // The scores, and the tail for four batch sizes.
  RecordProperty("compilations", compiler_->count);
}

TEST_F(ExecutorTest, TwoHundredLengthsOfAnInputNeedAtMostFiveCompilations) {
  const GraphPtr graph = Must(CutAtY(Parse(R"(
    x = Placeholder() dtype=float32 shape=shape[-1,3]
    both = Const() value=int32[2]{0,1}
    y = Sum(x, both)
  )")));
  compiler_->inner = Must(MakeCpuCompiler({}));
  const auto callable = Must(
      Callable::Create({.graph = graph, .inputs = {{graph->parameters[0].type()}}}, compiler_));
  for (int length = 1; length <= 200; ++length) {
    ASSERT_EQ(Must(callable->Call({Tensor::Full(DType::kFloat32, {length, 3}, 1)}))[0],
              Tensor::Scalar(3.F * static_cast<float>(length)));
  }
  EXPECT_LE(compiler_->count, 5);
}

TEST_F(ExecutorTest, PaddingRowsDoNotReachASumOverRows) {
  const auto callable =
      Make(Cat(kDetector, "both = Const() value=int32[2]{0,1}\n y = Sum(tail, both)"));
  EXPECT_EQ(Must(callable->Call({Frame(5)}))[0], Tensor::Scalar(15.F * 32 * 32));
}

// The bodies of the clusters of a graph that starts with the detector.
std::vector<GraphPtr> ClustersAfterDetecting(const std::string& text) {
  Module module{.graph = Must(CutAtY(Parse(Cat(kDetector, text))))};
  module.inputs = {{module.graph->parameters[0].type()}};
  const GraphPtr graph = Must(CompileTo(Stage::kClustered, module, {})).graph;
  std::vector<GraphPtr> bodies;
  for (const Node* node : graph->nodes())
    std::ranges::copy(Bodies(node->attrs()), std::back_inserter(bodies));
  return bodies;
}

bool Holds(const GraphPtr& body, const char* op) {
  return std::ranges::count(body->nodes(), op, &Node::op) > 0;
}

TEST_F(ExecutorTest, StatisticsAndArithmeticOnShapesCutNoCluster) {
  const std::string graph = R"(
    first = Const() value=int32[1]{0}
    both = Const() value=int32[2]{1,0}
    columns = Transpose(tail, both)
    total = Sum(columns, both)
    inverse = Reciprocal(total)
    shares = Mul(columns, inverse)
    shape = Shape(shares)
    turned = ReverseV2(shape, first)
    y = Reshape(shares, turned))";
  const GraphPtr last = ClustersAfterDetecting(graph).back();
  EXPECT_TRUE(Holds(last, "Sum") && Holds(last, "Reciprocal") && Holds(last, "Reshape"));
  const auto callable = Make(Cat(kDetector, graph));
  EXPECT_EQ(Must(callable->Call({Frame(1)}))[0], Tensor::Full(DType::kFloat32, {1, 32}, 1. / 32));
  EXPECT_EQ(Must(callable->Call({Frame(3)}))[0].dims(), (Dims{3, 32}));
}

TEST_F(ExecutorTest, QuantisedWeightsAreWidenedBesideTheirProduct) {
  const std::string graph = R"(
    bytes = Const() value=int8[32,64]{2}
    wide = Cast(bytes) DstT=float32
    y = MatMul(boxes, wide))";
  for (const GraphPtr& body : ClustersAfterDetecting(graph)) {
    for (const Value& result : body->results) EXPECT_NE(result.node()->op(), "Cast");
  }
  EXPECT_TRUE(Holds(ClustersAfterDetecting(graph).back(), "Cast"));
  EXPECT_EQ(Must(Make(Cat(kDetector, graph))->Call({Frame(1)}))[0],
            Tensor::Full(DType::kFloat32, {1, 64}, 64));
}

TEST_F(ExecutorTest, ClustersBelowTheMinimumSizeAreEvaluated) {
  const auto callable = Make(Cat(kDetector, "y = Max(tail, last)"), {{.min_cluster_size = 100}});
  EXPECT_EQ(Must(callable->Call({Frame(2)}))[0], Floats({2}, {32, 64}));
  EXPECT_EQ(compiler_->count, 0);
}

TEST_F(ExecutorTest, AShapeThatIsFedSpecialisesItsCluster) {
  const auto callable = Make(
      "dims = Placeholder() dtype=int32 shape=shape[2]\n v = Const() value=float32[]{2}\n y = "
      "Fill(dims, v)");
  EXPECT_EQ(Must(callable->Call({Tensor::Of<int32_t>({2}, {1, 2})}))[0], Floats({1, 2}, {2, 2}));
  EXPECT_EQ(Must(callable->Call({Tensor::Of<int32_t>({2}, {3, 1})}))[0], Floats({3, 1}, {2, 2, 2}));
}

TEST_F(ExecutorTest, TheCacheKeepsOnlyTheMostRecentShapes) {
  const auto callable = Make("x = Placeholder() dtype=float32 shape=shape[?]\n y = Neg(x)");
  const auto call = [&](int64_t size) { Must(callable->Call({Tensor(DType::kFloat32, {size})})); };
  constexpr int kCapacity = SpecializationCache<Executor>::kCapacity;
  for (int size = 1; size <= kCapacity + 1; ++size) call(size);
  call(2);
  EXPECT_EQ(compiler_->count, kCapacity + 1);
  call(1);
  EXPECT_EQ(compiler_->count, kCapacity + 2);
}

TEST(NeedsHost, NamesTheNodeAndWhereToStop) {
  EXPECT_THAT(CheckNeedsNoHost(*OptimizeText(Cat(kDetector, "y = Neg(tail)"))).ToString(),
              ::testing::AllOf(HasSubstr("'found' (Where)"), HasSubstr("--output keep"),
                               Not(HasSubstr("tail"))));
}

TEST(ConvertInput, RoundsFloatsButLosesNothingElse) {
  const Endpoint single{"x", {}, {DType::kFloat32, Shape::Scalar()}};
  const Endpoint whole{"x", {}, {DType::kInt32, Shape::Scalar()}};
  EXPECT_EQ(Must(ConvertInput(single, Tensor::Scalar(0.1))), Tensor::Scalar(0.1F));
  EXPECT_EQ(Must(ConvertInput(whole, Tensor::Scalar(2.0))), Tensor::Scalar(2));
  EXPECT_THAT(ErrorOf(ConvertInput(single, Tensor::Scalar(1e300))), HasSubstr("1e+300"));
  EXPECT_THAT(ErrorOf(ConvertInput(whole, Tensor::Scalar(2.5))), HasSubstr("2.5"));
  EXPECT_FALSE(ConvertInput(whole, Tensor::Scalar(int64_t{1} << 32)).ok());
  EXPECT_THAT(ErrorOf(ConvertInput(whole, Tensor(DType::kInt32, {1}))), HasSubstr("shape"));
}

}  // namespace
}  // namespace tracefuse::testing
