/* Calls a model that tracefuse_add_model compiled when this program was built. */
#include "halve.h"

int main(void) {
  const float x[2] = {3, -8};
  float y[2] = {0, 0};
  const void* inputs[1] = {x};
  void* outputs[1] = {y};
  halve_context* context = NULL;
  const int failed = halve_create(1, &context) || halve_run(context, inputs, outputs);
  halve_destroy(context);
  return failed || y[0] != 1.5F || y[1] != -4;
}
