/* Fits y = w * x from C: one function is differentiated, compiled, and updates a variable. */
#include <stdio.h>
#include <tracefuse/c_api.h>

static tracefuse_value* binary(const char* op, const tracefuse_value* a, const tracefuse_value* b,
                               tracefuse_status* status) {
  const tracefuse_value* inputs[2] = {a, b};
  return tracefuse_op(op, NULL, inputs, 2, status);
}

/* (w * x - y)^2. After a failure the later calls get NULL, and keep the first error. */
static void loss(void* user, tracefuse_values arguments, size_t count, tracefuse_list* results,
                 tracefuse_status* status) {
  tracefuse_value* guess = binary("Mul", arguments[0], arguments[1], status);
  tracefuse_locate(__FILE__, __LINE__ + 1);
  tracefuse_list_give(results, binary("SquaredDifference", guess, arguments[2], status), status);
  tracefuse_value_delete(guess);
}

typedef struct {
  tracefuse_variable* w;
  tracefuse_value* rate;
  tracefuse_function* gradient;
} trainer;

static void step(void* user, tracefuse_values batch, size_t count, tracefuse_list* results,
                 tracefuse_status* status) {
  const trainer* self = user;
  tracefuse_value* handle = tracefuse_variable_handle(self->w, status);
  tracefuse_value* w = tracefuse_variable_get(self->w, status);
  const tracefuse_value* arguments[3] = {w, batch[0], batch[1]};
  tracefuse_list* slopes = tracefuse_call(self->gradient, arguments, 3, status);
  const tracefuse_value* update[3] = {handle, self->rate, tracefuse_list_at(slopes, 0, status)};
  tracefuse_op("ResourceApplyGradientDescent", NULL, update, 3, status);
  tracefuse_list_delete(slopes);
  tracefuse_value_delete(w);
  tracefuse_value_delete(handle);
}

int main(void) {
  const int64_t dims[2] = {2, 3};
  const float numbers[3] = {1, 2, 0};
  const float tripled[2] = {3, 6};
  const int first = 0;
  tracefuse_status* status = tracefuse_status_new();
  tracefuse_value* x = tracefuse_value_new((tracefuse_type){"float32", 1, dims}, numbers, status);
  tracefuse_value* y = tracefuse_value_new((tracefuse_type){"float32", 1, dims}, tripled, status);
  tracefuse_value* longer =
      tracefuse_value_new((tracefuse_type){"float32", 1, dims + 1}, numbers, status);
  tracefuse_value* zero = tracefuse_scalar("float32", 0, status);
  tracefuse_function* function = tracefuse_function_new(loss, NULL, status);
  trainer self = {tracefuse_variable_new(zero, "w", status),
                  tracefuse_scalar("float32", 0.05, status),
                  tracefuse_grad(function, &first, 1, status)};
  tracefuse_function* one_step = tracefuse_function_new(step, &self, status);
  tracefuse_function* compiled = tracefuse_jit(one_step, NULL, status);

  const tracefuse_value* batch[2] = {x, y};
  for (int i = 0; i < 30; ++i) tracefuse_list_delete(tracefuse_call(compiled, batch, 2, status));

  /* A failure names the op, the shapes and the line, and leaves the variable as it was. */
  batch[1] = longer;
  const int is_refused = tracefuse_call(compiled, batch, 2, status) == NULL;
  if (is_refused) puts(tracefuse_status_error(status));

  float fitted = 0;
  tracefuse_value* w = tracefuse_variable_get(self.w, status);
  tracefuse_value_read(w, &fitted, sizeof fitted, status);
  printf("w = %g\n", fitted);

  tracefuse_value* values[] = {w, x, y, longer, zero, self.rate};
  tracefuse_function* functions[] = {compiled, one_step, self.gradient, function};
  for (size_t i = 0; i < sizeof values / sizeof *values; ++i) tracefuse_value_delete(values[i]);
  for (size_t i = 0; i < sizeof functions / sizeof *functions; ++i)
    tracefuse_function_delete(functions[i]);
  tracefuse_variable_delete(self.w);
  tracefuse_status_delete(status);
  return is_refused && fitted > 2.999F && fitted < 3.001F ? 0 : 1;
}
