// Finds the k smallest of n keys in O(n log k), with a heap that lives in the result itself.
#include "codegen/cpu/emit.h"

namespace tracefuse::cpu {
namespace {

// Positions of keys, with the one that sorts last on top.
class Heap {
 public:
  explicit Heap(const Body& row) : row_(row), store_(row.stage().stores[0]) {}

  ir::Value Key(ir::Value position) const {
    return row_.WithCounter(row_.stage().inner_loops[0], position).Evaluate(store_.value);
  }
  ir::Value Get(ir::Value slot) const { return Cast(Load(Slot(slot), DType::kInt32), ir::kIndex); }
  void Set(ir::Value slot, ir::Value position) const {
    Store(Slot(slot), Cast(position, DType::kInt32));
  }

  // Puts `position` into the heap of `size` at `slot`, or as far below as it belongs.
  void Sink(ir::Value position, ir::Value slot, ir::Value size) const {
    const ir::Value place = ir::DoWhile({slot}, [&](const ir::Values& carried) -> ir::Values {
      const ir::Value parent = carried[0];
      // Children past the end are read as the last slot, and then ignored.
      const ir::Value left = Min(parent * 2 + 1, size - 1);
      const ir::Value right = Min(parent * 2 + 2, size - 1);
      const ir::Value first = Get(left);
      const ir::Value child = Select(Precedes(first, Get(right)), right, left);
      const ir::Value later = Get(child);
      const ir::Value exists = parent * 2 + 1 < size;
      const ir::Value descends = exists & Precedes(position, later);
      If(descends, [&] { Set(parent, later); });
      return {descends, Select(descends, child, parent)};
    })[0];
    Set(place, position);
  }

 private:
  ir::Value Slot(ir::Value slot) const {
    return row_.WithCounter(row_.stage().inner_loops[1], slot)
        .Address(store_.buffer, DType::kInt32, store_.address);
  }

  ir::Value Precedes(ir::Value a, ir::Value b) const {
    const ir::Value first = Key(a);
    const ir::Value second = Key(b);
    const ir::Value ties = first == second;
    const ir::Value by_position = a < b;
    return Select(ties, by_position, first < second);
  }

  const Body& row_;
  const plan::Store& store_;
};

}  // namespace

void EmitSort(const Body& body, Range rows) {
  const plan::Stage& stage = body.stage();
  const int64_t keys = stage.extent(stage.inner_loops[0]);
  const int64_t count = stage.extent(stage.inner_loops[1]);
  For(rows.begin, rows.end, [&](ir::Value row) {
    const Body point = body.WithCounter(stage.loops[0], row);
    const Heap heap(point);
    ir::For(0, count, [&](ir::Value i) { heap.Set(i, i); });
    ir::For(0, count / 2, [&](ir::Value i) {
      const ir::Value slot = count / 2 - 1 - i;
      heap.Sink(slot, slot, count);
    });
    ir::For(count, keys, [&](ir::Value i) {
      const ir::Value top = heap.Key(heap.Get(0));
      If(heap.Key(i) < top, [&] { heap.Sink(i, 0, count); });
    });
    ir::For(1, count, [&](ir::Value i) {
      const ir::Value size = count - i;
      const ir::Value displaced = heap.Get(size);
      heap.Set(size, heap.Get(0));
      heap.Sink(displaced, 0, size);
    });
  });
}

}  // namespace tracefuse::cpu
