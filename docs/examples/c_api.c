/* Compiles the gradient of x * x from C, and shows how a failure is reported. */
#include "tracing/c_api.h"

#include <stdio.h>

static void square(void* user, tracefuse_value* const* arguments, size_t count,
                   tracefuse_value** results, tracefuse_status* status) {
  tracefuse_value* factors[2] = {arguments[0], arguments[count - 1]};
  (void)user;
  tracefuse_apply("Mul", "", factors, 2, results, 1, status);
}

int main(void) {
  const int64_t dims[1] = {2};
  const float numbers[2] = {3, -5};
  float slopes[2] = {0, 0};
  tracefuse_status* status = tracefuse_status_new();
  tracefuse_value* x = tracefuse_value_new("float32", dims, 1, numbers, status);
  tracefuse_function* function = tracefuse_function_new(square, NULL, 1, status);
  tracefuse_function* gradient = tracefuse_grad(function, 0, status);
  tracefuse_function* compiled = tracefuse_jit(gradient, status);
  tracefuse_value* result = NULL;
  int ok = tracefuse_call(compiled, &x, 1, &result, 1, status) == 1;
  if (ok) tracefuse_value_read(result, slopes, sizeof slopes, status);
  ok = ok && slopes[0] == 6 && slopes[1] == -10;

  if (ok) ok = tracefuse_apply("Squeeze", "squeeze_dims = [0]", &x, 1, &result, 1, status) == 0;
  if (tracefuse_status_error(status) != NULL) puts(tracefuse_status_error(status));

  tracefuse_value_delete(result);
  tracefuse_value_delete(x);
  tracefuse_function_delete(compiled);
  tracefuse_function_delete(gradient);
  tracefuse_function_delete(function);
  tracefuse_status_delete(status);
  return ok ? 0 : 1;
}
