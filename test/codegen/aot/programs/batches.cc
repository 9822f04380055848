// Batches of any size, through the C++ class.
#include "net.h"
#include "test/codegen/aot/programs/check.h"

int main() {
  net_model model(1000);
  CHECK(model.ok());
  Fill(model.input_x(), 0, 1000 * NET_INPUT_X_SIZE);
  for (size_t rows : {0, 1, 7, 1000}) {
    CHECK(model.run(rows));
    CHECK(Matches(model.output_y(), "y.expected", 0, rows * NET_OUTPUT_Y_SIZE));
    // The rows after the batch have not been written yet.
    CHECK(rows == 1000 || model.output_y()[rows * NET_OUTPUT_Y_SIZE] == 0);
  }
  CHECK(!model.run(1001));
  puts("ok");
}
