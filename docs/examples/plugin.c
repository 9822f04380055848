/* A plugin in C, with a custom op and a custom pass:
 *
 *   tracefuse run plugin.pbtxt --plugin libexample_plugin.so --no-constant-folding */
#include <stdlib.h>
#include <string.h>
#include <tracefuse/c_api.h>

static void same_shape(void* user, const tracefuse_attrs* attrs, tracefuse_values inputs,
                       size_t count, tracefuse_shapes* results, tracefuse_status* status) {
  const tracefuse_type type = tracefuse_value_type(inputs[0]);
  tracefuse_shapes_add(results, type.rank, type.dims, status);
}

/* The kernel's state is its factor. */
static void* create(void* user, const tracefuse_attrs* attrs, tracefuse_status* status) {
  float* factor = malloc(sizeof *factor);
  if (factor == NULL) {
    tracefuse_status_set(status, TRACEFUSE_RESOURCE_EXHAUSTED, "out of memory");
  } else {
    *factor = tracefuse_attrs_float(attrs, "by", status);
  }
  return factor;
}

static void compute(void* kernel, tracefuse_values inputs, size_t count, tracefuse_list* results,
                    tracefuse_status* status) {
  size_t bytes = 0;
  void* y = NULL;
  const float* x = tracefuse_value_data(inputs[0], &bytes, status);
  tracefuse_value* result = tracefuse_value_allocate(tracefuse_value_type(inputs[0]), &y, status);
  for (size_t i = 0; result != NULL && i < bytes / sizeof *x; ++i)
    ((float*)y)[i] = x[i] * *(const float*)kernel;
  tracefuse_list_give(results, result, status);
}

/* The op is linear, so it is its own gradient. `values` is x, y and y's gradient. */
static void gradient(void* user, const tracefuse_attrs* attrs, tracefuse_values values,
                     size_t count, tracefuse_list* results, tracefuse_status* status) {
  tracefuse_list* scaled = tracefuse_apply("Scale", attrs, &values[2], 1, status);
  tracefuse_list_give(results, tracefuse_value_copy(tracefuse_list_at(scaled, 0, status), status),
                      status);
  tracefuse_list_delete(scaled);
}

/* A real pass keeps the results as they are. This one changes them, so that it shows. */
static int drop_negation(void* user, const tracefuse_node* node, tracefuse_values inputs,
                         size_t count, tracefuse_list* results, tracefuse_status* status) {
  if (strcmp(tracefuse_node_op(node), "Neg") != 0) return 0;
  tracefuse_list_give(results, tracefuse_value_copy(inputs[0], status), status);
  return 1;
}

void tracefuse_plugin_init(tracefuse_status* status) {
  const tracefuse_custom_op scale = {.size = sizeof scale,
                                     .signature = "Scale(x: float32) -> y: float32; by = 1.0",
                                     .shape = same_shape,
                                     .create = create,
                                     .compute = compute,
                                     .destroy = free,
                                     .gradient = gradient};
  tracefuse_register_custom_op(&scale, status);
  if (tracefuse_status_code(status) == TRACEFUSE_OK)
    tracefuse_register_pass("drop-negation", "optimized", drop_negation, NULL, status);
}
