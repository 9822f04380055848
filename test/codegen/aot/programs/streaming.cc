// An LSTM cell fed frame by frame, against the whole sequence.
#include <cstring>

#include "cell.h"
#include "test/codegen/aot/programs/check.h"

namespace {

bool Step(cell_model& model, size_t frame) {
  Fill(model.input_frame(), frame * CELL_INPUT_FRAME_SIZE, CELL_INPUT_FRAME_SIZE);
  return model.run() && Matches(model.output_next_h(), "sequence.expected",
                                frame * CELL_OUTPUT_NEXT_H_SIZE, CELL_OUTPUT_NEXT_H_SIZE);
}

}  // namespace

int main() {
  static_assert(CELL_INPUT_COUNT == 1 && CELL_OUTPUT_COUNT == 1 && CELL_STATE_COUNT == 2);
  cell_model model;
  char saved[CELL_STATE_BYTES];
  for (size_t frame = 0; frame < 6; ++frame) {
    if (frame == 3) model.get_state(saved);
    CHECK(Step(model, frame));
    // A call that fails leaves the state alone.
    model.input_frame()[0] = NAN;
    CHECK(!model.run() && std::strstr(model.error(), "bad frame") != nullptr);
  }
  CHECK(!Step(model, 3));
  model.set_state(saved);
  CHECK(Step(model, 3));
  model.reset();
  CHECK(Step(model, 0));
  puts("ok");
}
