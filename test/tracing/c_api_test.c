/* Each part of the C API, called from C99. The examples cover training and custom ops and passes.
 */
#include <stdio.h>
#include <string.h>
#include <tracefuse/c_api.h>

static tracefuse_status* status;
static int failures;

#define CHECK(holds) check((holds), #holds, __LINE__)
static void check(int holds, const char* what, int line) {
  if (holds) return;
  const char* error = tracefuse_status_error(status);
  fprintf(stderr, "line %d: %s; status: %s\n", line, what, error != NULL ? error : "ok");
  ++failures;
}

static int failed_with(int code, const char* words) {
  return tracefuse_status_code(status) == code &&
         strstr(tracefuse_status_error(status), words) != NULL;
}

/* These keep what a test makes until the end, so that it needs no line per deletion. */
static tracefuse_list* lists[64];
static tracefuse_function* functions[32];
static size_t list_count = 1, function_count;

static const tracefuse_value* keep(tracefuse_value* value) {
  if (value != NULL) tracefuse_list_give(lists[0], value, NULL);
  return value;
}
static tracefuse_values all(tracefuse_list* list) {
  return tracefuse_list_values(lists[list_count++] = list);
}
static const tracefuse_value* first(tracefuse_list* list) {
  return all(list) != NULL ? tracefuse_list_at(list, 0, NULL) : NULL;
}
static const tracefuse_function* kept(tracefuse_function* function) {
  return functions[function_count++] = function;
}

static const int64_t two = 2;
static const tracefuse_type pair_type = {"float64", 1, &two};

static const tracefuse_value* pair(double a, double b) {
  const double numbers[2] = {a, b};
  return keep(tracefuse_value_new(pair_type, numbers, status));
}

static int is_pair(const tracefuse_value* value, double a, double b) {
  double found[2] = {-1, -1};
  tracefuse_value_read(value, found, sizeof found, status);
  return found[0] == a && found[1] == b;
}

/* Applies the op that `user` names to all arguments. */
static void apply_op(void* user, tracefuse_values arguments, size_t count, tracefuse_list* results,
                     tracefuse_status* own) {
  tracefuse_list_give(results, tracefuse_op(user, NULL, arguments, count, own), own);
}
static const tracefuse_function* op_function(char* op) {
  return kept(tracefuse_function_new(apply_op, op, status));
}

static void is_small(void* user, tracefuse_values arguments, size_t count, tracefuse_list* results,
                     tracefuse_status* own) {
  const tracefuse_value* reduced[2] = {arguments[0], keep(tracefuse_scalar("int32", 0, own))};
  const tracefuse_value* compared[2] = {keep(tracefuse_op("Max", NULL, reduced, 2, own)),
                                        keep(tracefuse_scalar("float64", 50, own))};
  tracefuse_list_give(results, tracefuse_op("Less", NULL, compared, 2, own), own);
}

static void test_errors_are_statuses(void) {
  const int64_t huge[2] = {INT64_MAX, 4};
  const tracefuse_value* x = pair(1, 2);
  CHECK(!tracefuse_op("Squeeze", "squeeze_dims = [0]", &x, 1, status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "Squeeze"));
  CHECK(!tracefuse_op("Tanh", "a: int", &x, 1, status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "attrs"));
  CHECK(!tracefuse_value_new((tracefuse_type){"float32", 2, huge}, huge, status) &&
        failed_with(TRACEFUSE_RESOURCE_EXHAUSTED, "too large"));
  x = tracefuse_op("Tanhh", NULL, &x, 1, status);
  CHECK(!tracefuse_op("Exp", NULL, &x, 1, status) && failed_with(TRACEFUSE_UNIMPLEMENTED, "Tanhh"));
}

static void test_an_asynchronous_failure_surfaces_when_read(void) {
  tracefuse_context* context = tracefuse_eager_context_new(1, status);
  const tracefuse_value* inputs[2] = {pair(1, 2), keep(tracefuse_scalar("int32", 7, status))};
  const tracefuse_value* picked = keep(tracefuse_op("Gather", NULL, inputs, 2, status));
  CHECK(picked != NULL && tracefuse_value_type(picked).rank == 0);
  CHECK(!tracefuse_value_data(picked, NULL, status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "index 7"));
  CHECK(tracefuse_value_is_ready(picked));
  tracefuse_context_delete(context);
}

static void count_node(void* user, const tracefuse_node* node, tracefuse_status* own) {
  *(int*)user += strcmp(tracefuse_node_op(node), "LeakyRelu") == 0;
}

static void test_a_function_is_built_walked_cut_saved_and_called(void) {
  static int seen;
  const char* name = "y";
  tracefuse_register_tracing_implementation("counting", count_node, &seen, status);
  CHECK(!tracefuse_tracing_context_new("mlir", status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "'counting', 'graphdef'"));
  tracefuse_context* trace = tracefuse_tracing_context_new("counting", status);
  const tracefuse_value* x = keep(tracefuse_add_parameter(trace, pair_type, "x", status));
  tracefuse_locate("here.c", 7);
  const tracefuse_value* y = keep(tracefuse_op("LeakyRelu", "alpha = 0.5", &x, 1, status));
  const tracefuse_function* leaky = kept(tracefuse_finalize(trace, &y, &name, 1, status));
  tracefuse_context_delete(trace);
  CHECK(seen == 1);

  const tracefuse_graph* graph = tracefuse_function_graph(leaky, status);
  const tracefuse_node* node =
      tracefuse_node_use_at(tracefuse_graph_find(graph, "x", status), 0, NULL, status);
  const tracefuse_attrs* attrs = tracefuse_node_attrs(node);
  CHECK(node == tracefuse_value_node(y, NULL) &&
        strcmp(tracefuse_node_location(node), "here.c:7") == 0);
  CHECK(tracefuse_attrs_float(attrs, "alpha", status) == 0.5F);
  CHECK(strcmp(tracefuse_attrs_dtype(attrs, tracefuse_attrs_name_at(attrs, 0, status), status),
               "float64") == 0);
  CHECK(!tracefuse_attrs_int(attrs, "alpha", status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "of kind float"));
  CHECK(!tracefuse_graph_node_at(graph, tracefuse_graph_size(graph), status) &&
        failed_with(TRACEFUSE_OUT_OF_RANGE, "node 2"));
  CHECK(!tracefuse_subgraph_to_function(graph, NULL, 0, &y, 1, status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "need 'x'"));
  const tracefuse_function* cut = kept(tracefuse_subgraph_to_function(
      graph, all(tracefuse_node_inputs(node, "features", status)), 1, &y, 1, status));

  x = pair(3, -8);
  tracefuse_register_function("leaky", cut, status);
  CHECK(is_pair(first(tracefuse_call_registered("leaky", &x, 1, status)), 3, -4));
  tracefuse_save_model(leaky, "c_api_model", status);
  const tracefuse_function* loaded = kept(tracefuse_load("c_api_model", NULL, status));
  CHECK(loaded != NULL && strcmp(tracefuse_output_name(loaded, 0), "y") == 0);
  const int position = 0;
  CHECK(is_pair(
      first(tracefuse_call(kept(tracefuse_grad(loaded, &position, 1, status)), &x, 1, status)), 1,
      0.5));
}

static void test_control_flow_and_transformations(void) {
  const tracefuse_value* x = pair(2, 3);
  const tracefuse_value* both[2] = {x, x};
  const tracefuse_function* square = op_function("Square");
  const tracefuse_function* small = kept(tracefuse_function_new(is_small, NULL, status));
  const int axes[2] = {0, TRACEFUSE_NOT_MAPPED};
  CHECK(is_pair(first(tracefuse_while(small, square, &x, 1, -1, status)), 16, 81));
  CHECK(is_pair(first(tracefuse_cond(first(tracefuse_call(small, &x, 1, status)),
                                     op_function("Neg"), square, &x, 1, status)),
                -2, -3));
  CHECK(is_pair(first(tracefuse_scan(op_function("Mul"), &x, 1, &x, 1, -1, status)), 12, 18));
  both[1] = keep(tracefuse_scalar("float64", 10, status));
  CHECK(is_pair(
      first(tracefuse_call(kept(tracefuse_vmap(op_function("Sub"), axes, 2, NULL, 0, status)), both,
                           2, status)),
      -8, -7));
}

static void test_options_are_read_and_set(void) {
  tracefuse_attrs* options = tracefuse_attrs_new("min_cluster_size = 3", status);
  tracefuse_attrs_set_bool(options, "constant_folding", 0, status);
  tracefuse_set_default_jit_options(options, status);
  tracefuse_attrs* now = tracefuse_default_jit_options(status);
  CHECK(tracefuse_attrs_int(now, "min_cluster_size", status) == 3 &&
        !tracefuse_attrs_bool(now, "constant_folding", status));
  tracefuse_attrs_set_string(now, "colour", "red", status);
  CHECK(!tracefuse_jit(op_function("Exp"), now, status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "'colour'"));
  tracefuse_attrs_delete(now);
  tracefuse_attrs_delete(options);
}

static void test_a_tape_takes_seeds_and_custom_gradients(void) {
  const tracefuse_value* x = pair(2, 3);
  const tracefuse_value* seed = pair(1, 10);
  tracefuse_tape* tape = tracefuse_tape_new(0, status);
  tracefuse_tape_watch(tape, x, status);
  const tracefuse_value* y = keep(tracefuse_op("Square", NULL, &x, 1, status));
  y = first(tracefuse_custom_gradient(&x, 1, &y, 1, op_function("AddN"), status));
  CHECK(is_pair(first(tracefuse_tape_gradient(tape, &y, &seed, 1, &x, 1, status)), 2 + 4 + 1,
                3 + 9 + 10));
  CHECK(!tracefuse_tape_gradient(tape, &y, NULL, 1, &x, 1, status) &&
        failed_with(TRACEFUSE_INVALID_ARGUMENT, "persistent"));
  tracefuse_tape_delete(tape);
}

static void bad_shape(void* user, const tracefuse_attrs* attrs, tracefuse_values inputs,
                      size_t count, tracefuse_shapes* results, tracefuse_status* own) {
  tracefuse_op("Missing", NULL, inputs, count, own);
  *(int*)user = 1;
}

static void test_a_failure_inside_a_rule_returns_through_the_callback(void) {
  static int returned;
  const tracefuse_value* x = pair(1, 2);
  const tracefuse_custom_op op = {
      sizeof op, "Odd(x: T) -> y: T", &returned, bad_shape, NULL, apply_op, NULL, NULL};
  tracefuse_register_custom_op(&op, status);
  CHECK(!tracefuse_op("Odd", NULL, &x, 1, status) &&
        failed_with(TRACEFUSE_UNIMPLEMENTED, "Missing") && returned);
}

static void test_replicas_pack_reduce_and_unpack(void) {
  const tracefuse_value* parts[2] = {pair(1, 2), pair(10, 20)};
  tracefuse_attrs* options = tracefuse_attrs_new("timeout = 60", status);
  tracefuse_device* device = tracefuse_device_new(NULL, 2, options, status);
  tracefuse_context* context = tracefuse_parallel_context_new(device, status);
  const tracefuse_value* x = keep(tracefuse_pack(device, parts, 2, status));
  CHECK(tracefuse_common_type(device, x, status).dims[0] == 2);
  CHECK(is_pair(first(tracefuse_all_reduce(&x, 1, "mean", status)), 5.5, 11));
  CHECK(is_pair(keep(tracefuse_broadcast_from(x, 1, status)), 10, 20));
  CHECK(
      is_pair(keep(tracefuse_all_gather(keep(tracefuse_reduce_scatter(x, "sum", status)), status)),
              11, 22));
  CHECK(is_pair(
      all(tracefuse_unpack(device, keep(tracefuse_op("Neg", NULL, &x, 1, status)), status))[1], -10,
      -20));
  tracefuse_device_delete(device);
  tracefuse_context_delete(context);
  tracefuse_attrs_delete(options);
}

int main(void) {
  status = tracefuse_status_new();
  lists[0] = tracefuse_list_new();
  test_errors_are_statuses();
  test_an_asynchronous_failure_surfaces_when_read();
  test_a_function_is_built_walked_cut_saved_and_called();
  test_control_flow_and_transformations();
  test_options_are_read_and_set();
  test_a_tape_takes_seeds_and_custom_gradients();
  test_a_failure_inside_a_rule_returns_through_the_callback();
  test_replicas_pack_reduce_and_unpack();
  while (list_count > 0) tracefuse_list_delete(lists[--list_count]);
  while (function_count > 0) tracefuse_function_delete(functions[--function_count]);
  tracefuse_status_delete(status);
  return failures != 0;
}
