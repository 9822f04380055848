// Random graphs of every structural primitive, against the evaluator. All values are small whole
// numbers, so that any order of arithmetic gives the same result and the comparison is exact.
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "test/codegen/harness.h"

namespace tracefuse::testing {
namespace {

class RandomGraph {
 public:
  explicit RandomGraph(Inputs& inputs) : in_(inputs) {
    dtype_ = Pick({DType::kFloat32, DType::kFloat32, DType::kFloat32, DType::kFloat32,
                   DType::kFloat64, DType::kInt32, DType::kInt8, DType::kInt64, DType::kFloat16});
  }

  Values Build() {
    Dims dims(in_.Between(1, 4));
    do {
      for (int64_t& dim : dims) dim = Size();
    } while (ElementCount(dims) > kMostElements);
    values_ = {Fresh(dims)};
    for (int64_t steps = in_.Between(2, 9); steps > 0; --steps) {
      const Value next = Step(in_.Between(0, 3) > 0 ? values_.back() : Any());
      if (ElementCount(next.dims()) <= kMostElements) values_.push_back(next);
    }
    return in_.Between(0, 2) == 0 ? Values{values_.back(), Any()} : Values{values_.back()};
  }

 private:
  static constexpr int64_t kMostElements = 60000;

  template <typename T>
  T Pick(std::initializer_list<T> options) {
    return options.begin()[in_.Between(0, std::ssize(options) - 1)];
  }
  int64_t Size() { return Pick({1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 64, 67, 130}); }
  Value Any() { return values_[in_.Between(0, std::ssize(values_) - 1)]; }
  int Axis(Value x) { return static_cast<int>(in_.Between(0, x.rank() - 1)); }
  Combiner AnyCombiner() {
    return Pick({Combiner::kAdd, Combiner::kAdd, Combiner::kMax, Combiner::kMin});
  }

  Value Fresh(const Dims& dims) {
    const Tensor value = in_.Whole(dtype_, dims, -3, 3);
    return values_.empty() || in_.Between(0, 1) == 0 ? in_.Feed(value) : Constant(value);
  }

  Value Small(Value x) {
    return Op(Primitive::kMin, {Op(Primitive::kMax, {x, Scalar(dtype_, -9)}), Scalar(dtype_, 9)});
  }

  // An earlier value of the same shape, or a new one that broadcasts to it.
  Value Partner(Value x) {
    if (const Value other = Any(); other.dims() == x.dims()) return other;
    Dims dims = x.dims();
    for (int64_t& dim : dims) dim = in_.Between(0, 1) == 0 ? 1 : dim;
    return Fresh(dims);
  }

  Value Reshaped(Value x) {
    Dims dims;
    int64_t rest = ElementCount(x.dims());
    for (int64_t rank = in_.Between(0, 3); rank > 0; --rank) {
      dims.push_back(std::gcd(rest, Size() * Size()));
      rest /= dims.back();
    }
    dims.insert(dims.begin() + in_.Between(0, std::ssize(dims)), rest);
    return prim::Reshape(x, dims);
  }

  Value Transposed(Value x) {
    Dims order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t& axis : order) std::swap(axis, order[Axis(x)]);
    return prim::Transpose(x, order);
  }

  Value Sliced(Value x) {
    Dims starts(x.rank(), 0);
    Dims strides(x.rank(), 1);
    Dims dims = x.dims();
    const int axis = Axis(x);
    const int64_t stride = strides[axis] = Pick({1, 1, 2, 3, 5, -1, -2});
    const int64_t skipped = in_.Between(0, dims[axis] / 3);
    starts[axis] = stride > 0 ? skipped : dims[axis] - 1 - skipped;
    dims[axis] =
        std::max<int64_t>((dims[axis] - skipped - in_.Between(1, 2)) / std::abs(stride), 0) + 1;
    return prim::Slice(x, starts, strides, dims);
  }

  Dims Few(int count, int64_t low, int64_t high) {
    Dims values(count);
    for (int64_t& value : values) value = in_.Between(0, 1) == 0 ? low : in_.Between(low, high);
    return values;
  }

  // A window that fits `dims`, and its sizes.
  std::pair<Dims, prim::Window> AnyWindow(DimsView dims) {
    const int rank = static_cast<int>(dims.size());
    prim::Window window{Few(rank, 1, 3), Few(rank, 1, 2), Few(rank, 0, 2), Few(rank, 0, 2)};
    Dims sizes;
    for (int i = 0; i < rank; ++i) {
      const int64_t padded = dims[i] + window.low[i] + window.high[i];
      sizes.push_back(std::min(in_.Between(1, 4), (padded - 1) / window.dilations[i] + 1));
    }
    return {sizes, window};
  }

  Value Reduced(Value x) {
    const int first = Axis(x);
    const int second = Axis(x);
    const Dims axes = first < second ? Dims{first, second} : Dims{x.rank() - 1 - first + second};
    Dims kept = x.dims();
    for (int64_t axis : axes) kept[axis] = 1;
    const Value total = prim::Reshape(Small(prim::Reduce(x, AnyCombiner(), axes)), kept);
    return in_.Between(0, 1) == 0 ? total : Small(Op(Primitive::kSub, {x, total}));
  }

  Value Product(Value x) {
    if (x.rank() == 1) x = prim::Reshape(x, {1, x.dim(0)});
    Dims order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[x.rank() - 1], order[x.rank() - 2]);
    if (in_.Between(0, 3) == 0 && x.dim(-2) <= 200)
      return Small(prim::Dot(x, prim::Transpose(x, order)));
    Dims dims = x.dims();
    dims[x.rank() - 2] = std::min(Size(), 1 + 10 * kMostElements / ElementCount(dims));
    const Value other = prim::Transpose(Fresh(dims), order);
    return Small(prim::Dot(x, in_.Between(0, 1) == 0 ? other : Fresh(other.dims())));
  }

  Value Convolved(Value x) {
    Dims dims = x.dims();
    dims.insert(dims.begin(), std::max(4 - x.rank(), 0), 1);
    if (dims.back() > 200) return x;
    auto [filter, window] = AnyWindow(DimsView(dims).subspan(1, dims.size() - 2));
    const int64_t groups = Pick<int64_t>({1, 1, dims.back(), std::gcd(dims.back(), 4)});
    filter.push_back(dims.back() / groups);
    filter.push_back(groups * (groups > 4 ? in_.Between(1, 2) : std::min<int64_t>(Size(), 33)));
    return Small(prim::Convolution(prim::Reshape(x, dims), Fresh(filter), window, groups));
  }

  // Some are out of range.
  Value Indices(int64_t count, int64_t limit) {
    return in_.Feed(in_.Whole(Pick({DType::kInt32, DType::kInt64}), {count}, -1, limit));
  }

  Value Step(Value x) {
    const int axis = Axis(x);
    const Value rows = prim::Reshape(x, {ElementCount(x.dims()) / x.dim(-1), x.dim(-1)});
    switch (in_.Between(0, 19)) {
      case 0:
        return Op(Primitive::kSelect, {Op(Primitive::kLess, {x, Partner(x)}), Partner(x), x});
      case 1:
        return Small(Op(Primitive::kAdd,
                        {x, prim::Convert(prim::Iota(DType::kInt32, x.dims(), axis), dtype_)}));
      case 2:
      case 3:
        return Reshaped(x);
      case 4:
      case 5:
        return Transposed(x);
      case 6:
        return Sliced(x);
      case 7:
        return prim::Pad(x, Scalar(dtype_, Pick({0, 5})), Few(x.rank(), 0, 2), Few(x.rank(), 0, 2));
      case 8:
        return prim::Concat({x, prim::Broadcast(Partner(x), x.dims())}, axis);
      case 9:
        return prim::Gather(x, Indices(Size(), x.dim(axis)), axis);
      case 10: {
        const Value updates = Fresh({Size(), x.dim(-1)});
        return Small(prim::Scatter(rows, Indices(updates.dim(0), rows.dim(0)), updates,
                                   Pick({Combiner::kAdd, Combiner::kMax, Combiner::kReplace})));
      }
      case 11:
      case 12:
        return Reduced(x);
      case 13: {
        const auto [sizes, window] = AnyWindow(x.dims());
        return Small(prim::ReduceWindow(x, AnyCombiner(), sizes, window));
      }
      case 14:
        return Small(prim::Scan(x, AnyCombiner(), axis));
      case 15:
        return Product(x);
      case 16:
        return Convolved(x);
      case 17: {
        const Value order =
            prim::ArgSort(prim::Convert(rows, DType::kInt32), in_.Between(1, x.dim(-1)));
        return prim::Convert(Op(Primitive::kRem, {order, Scalar(DType::kInt32, 9)}), dtype_);
      }
      default: {
        const Primitive op =
            Pick({Primitive::kAdd, Primitive::kSub, Primitive::kMul, Primitive::kMax});
        return Small(Op(op, {x, Partner(x)}));
      }
    }
  }

  Inputs& in_;
  DType dtype_;
  Values values_;
};

class RandomGraphTest : public ::testing::TestWithParam<int> {};

// TRACEFUSE_TEST_SEED moves the whole slice, to search further than CI does.
TEST_P(RandomGraphTest, GeneratedCodeEqualsTheEvaluator) {
  constexpr int kGraphsPerTest = 25;
  const char* moved = std::getenv("TRACEFUSE_TEST_SEED");
  const int first = (moved != nullptr ? std::stoi(moved) : 0) + GetParam() * kGraphsPerTest;
  for (int seed = first; seed < first + kGraphsPerTest && !HasFailure(); ++seed) {
    SCOPED_TRACE(Cat("seed ", seed));
    ExpectMatchesEvaluator(MakeExample([](Inputs& in) { return RandomGraph(in).Build(); }, seed));
  }
}

INSTANTIATE_TEST_SUITE_P(Slices, RandomGraphTest, ::testing::Range(0, 8));

}  // namespace
}  // namespace tracefuse::testing
