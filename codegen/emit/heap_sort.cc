#include "codegen/emit/heap_sort.h"

namespace tracefuse::ir {
namespace {

// Positions of keys, with the one that sorts last on top.
class Heap {
 public:
  explicit Heap(const Body& row) : row_(row), store_(row.stage().stores[0]) {}

  Value Key(Value position) const {
    return row_.WithCounter(row_.stage().inner_loops[0], position).Evaluate(store_.value);
  }
  Value Get(Value slot) const { return Cast(Load(Slot(slot), DType::kInt32), kIndex); }
  void Set(Value slot, Value position) const { Store(Slot(slot), Cast(position, DType::kInt32)); }

  // Puts `position` into the heap of `size` at `slot`, or as far below as it belongs.
  void Sink(Value position, Value slot, Value size) const {
    const Value place = DoWhile({slot}, [&](const Values& carried) -> Values {
      const Value parent = carried[0];
      // Children past the end are read as the last slot, and then ignored.
      const Value left = Min(parent * 2 + 1, size - 1);
      const Value right = Min(parent * 2 + 2, size - 1);
      const Value first = Get(left);
      const Value child = Select(Precedes(first, Get(right)), right, left);
      const Value later = Get(child);
      const Value exists = parent * 2 + 1 < size;
      const Value descends = exists & Precedes(position, later);
      If(descends, [&] { Set(parent, later); });
      return {descends, Select(descends, child, parent)};
    })[0];
    Set(place, position);
  }

 private:
  Value Slot(Value slot) const {
    return row_.WithCounter(row_.stage().inner_loops[1], slot)
        .Address(store_.buffer, DType::kInt32, store_.address);
  }

  Value Precedes(Value a, Value b) const {
    const Value first = Key(a);
    const Value second = Key(b);
    const Value ties = first == second;
    const Value by_position = a < b;
    return Select(ties, by_position, first < second);
  }

  const Body& row_;
  const plan::Store& store_;
};

}  // namespace

void EmitHeapSort(const Body& row) {
  const plan::Stage& stage = row.stage();
  const int64_t keys = stage.extent(stage.inner_loops[0]);
  const int64_t count = stage.extent(stage.inner_loops[1]);
  const Heap heap(row);
  For(0, count, [&](Value i) { heap.Set(i, i); });
  For(0, count / 2, [&](Value i) {
    const Value slot = count / 2 - 1 - i;
    heap.Sink(slot, slot, count);
  });
  For(count, keys, [&](Value i) {
    const Value top = heap.Key(heap.Get(0));
    If(heap.Key(i) < top, [&] { heap.Sink(i, 0, count); });
  });
  For(1, count, [&](Value i) {
    const Value size = count - i;
    const Value displaced = heap.Get(size);
    heap.Set(size, heap.Get(0));
    heap.Sink(displaced, 0, size);
  });
}

}  // namespace tracefuse::ir
