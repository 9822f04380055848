/* The C API. It is C99, and no exception crosses it. Programs include it as
 * <tracefuse/c_api.h>. The C++ headers say more about what each function does.
 *
 * Ownership. A pointer that is returned without `const` belongs to the caller, who passes it to the
 * matching _delete function; those take NULL. One with `const` is borrowed from the argument that
 * it came from. Arguments are only borrowed, also those that a callback gets. `user` pointers must
 * outlive whatever they are given to.
 *
 * Errors. A function with a `status` sets it, and on failure gives NULL or 0. If it fails because
 * an argument is NULL while `status` holds an error, that error stays, so a chain of calls needs
 * only one check. A function without a `status` gives NULL or 0 for a NULL argument. A callback
 * reports a failure by leaving it in its `status`.
 *
 * A dtype is NumPy's name, such as "float32". */
#ifndef TRACEFUSE_TRACING_C_API_H_
#define TRACEFUSE_TRACING_C_API_H_

/* NOLINTBEGIN(modernize-*) */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tracefuse_status tracefuse_status;
typedef struct tracefuse_value tracefuse_value;
typedef struct tracefuse_list tracefuse_list;
typedef struct tracefuse_attrs tracefuse_attrs;
typedef struct tracefuse_context tracefuse_context;
typedef struct tracefuse_function tracefuse_function;
typedef struct tracefuse_tape tracefuse_tape;
typedef struct tracefuse_variable tracefuse_variable;
typedef struct tracefuse_graph tracefuse_graph;
typedef struct tracefuse_node tracefuse_node;
typedef struct tracefuse_shapes tracefuse_shapes;
typedef struct tracefuse_device tracefuse_device;

/* An array of values, which the callee only reads. */
typedef const tracefuse_value* const* tracefuse_values;

/* That of the library that is loaded, such as "0.1.0". */
const char* tracefuse_version(void);

/* ---- Status ---- */

/* The codes are abseil's and TensorFlow's. These are the ones worth telling apart. */
enum {
  TRACEFUSE_OK = 0,
  TRACEFUSE_INVALID_ARGUMENT = 3,
  TRACEFUSE_DEADLINE_EXCEEDED = 4,
  TRACEFUSE_NOT_FOUND = 5,
  TRACEFUSE_ALREADY_EXISTS = 6,
  TRACEFUSE_RESOURCE_EXHAUSTED = 8,
  TRACEFUSE_OUT_OF_RANGE = 11,
  TRACEFUSE_UNIMPLEMENTED = 12
};

tracefuse_status* tracefuse_status_new(void);
void tracefuse_status_delete(tracefuse_status* status);
int tracefuse_status_code(const tracefuse_status* status);
/* NULL after a success. The text lasts until the status is used again. */
const char* tracefuse_status_error(const tracefuse_status* status);
void tracefuse_status_set(tracefuse_status* status, int code, const char* message);

/* ---- Values and lists ---- */

/* A rank or a dim of -1 is unknown. */
typedef struct {
  const char* dtype;
  int rank;
  const int64_t* dims;
} tracefuse_type;

/* Copies dense, row-major `data`. */
tracefuse_value* tracefuse_value_new(tracefuse_type type, const void* data,
                                     tracefuse_status* status);
/* Zeros, which the caller may overwrite through `*data` until the value is first used. */
tracefuse_value* tracefuse_value_allocate(tracefuse_type type, void** data,
                                          tracefuse_status* status);
tracefuse_value* tracefuse_scalar(const char* dtype, double number, tracefuse_status* status);
/* Another handle to the same value. */
tracefuse_value* tracefuse_value_copy(const tracefuse_value* value, tracefuse_status* status);
void tracefuse_value_delete(tracefuse_value* value);
tracefuse_type tracefuse_value_type(const tracefuse_value* value);
int tracefuse_value_is_ready(const tracefuse_value* value);
/* Waits for an eager value, and gives its elements. `bytes` may be NULL. */
const void* tracefuse_value_data(const tracefuse_value* value, size_t* bytes,
                                 tracefuse_status* status);
/* Copies them out. Their size must be `bytes`. */
void tracefuse_value_read(const tracefuse_value* value, void* data, size_t bytes,
                          tracefuse_status* status);

/* A list owns its values. */
tracefuse_list* tracefuse_list_new(void);
void tracefuse_list_delete(tracefuse_list* list);
size_t tracefuse_list_size(const tracefuse_list* list);
/* The array lasts until the list changes. */
tracefuse_values tracefuse_list_values(const tracefuse_list* list);
const tracefuse_value* tracefuse_list_at(const tracefuse_list* list, size_t index,
                                         tracefuse_status* status);
/* The list takes `value` over, even on failure. */
void tracefuse_list_give(tracefuse_list* list, tracefuse_value* value, tracefuse_status* status);

/* ---- Attrs, which also serve as options ---- */

/* `text` is NULL or like "transpose_a = true, strides = [1, 2], padding = 'SAME', alpha = 0.5". */
tracefuse_attrs* tracefuse_attrs_new(const char* text, tracefuse_status* status);
void tracefuse_attrs_delete(tracefuse_attrs* attrs);

void tracefuse_attrs_set_int(tracefuse_attrs* attrs, const char* name, int64_t value,
                             tracefuse_status* status);
void tracefuse_attrs_set_float(tracefuse_attrs* attrs, const char* name, float value,
                               tracefuse_status* status);
void tracefuse_attrs_set_bool(tracefuse_attrs* attrs, const char* name, int value,
                              tracefuse_status* status);
void tracefuse_attrs_set_string(tracefuse_attrs* attrs, const char* name, const char* value,
                                tracefuse_status* status);
void tracefuse_attrs_set_dtype(tracefuse_attrs* attrs, const char* name, const char* value,
                               tracefuse_status* status);
void tracefuse_attrs_set_shape(tracefuse_attrs* attrs, const char* name, int rank,
                               const int64_t* dims, tracefuse_status* status);
void tracefuse_attrs_set_tensor(tracefuse_attrs* attrs, const char* name,
                                const tracefuse_value* value, tracefuse_status* status);
void tracefuse_attrs_set_ints(tracefuse_attrs* attrs, const char* name, const int64_t* values,
                              size_t count, tracefuse_status* status);
void tracefuse_attrs_set_floats(tracefuse_attrs* attrs, const char* name, const float* values,
                                size_t count, tracefuse_status* status);
void tracefuse_attrs_set_strings(tracefuse_attrs* attrs, const char* name,
                                 const char* const* values, size_t count, tracefuse_status* status);

size_t tracefuse_attrs_size(const tracefuse_attrs* attrs);
const char* tracefuse_attrs_name_at(const tracefuse_attrs* attrs, size_t index,
                                    tracefuse_status* status);
/* Such as "float" or "ints". A getter of another kind fails. */
const char* tracefuse_attrs_kind(const tracefuse_attrs* attrs, const char* name,
                                 tracefuse_status* status);
/* The number of elements of a list. */
size_t tracefuse_attrs_length(const tracefuse_attrs* attrs, const char* name,
                              tracefuse_status* status);
int64_t tracefuse_attrs_int(const tracefuse_attrs* attrs, const char* name,
                            tracefuse_status* status);
float tracefuse_attrs_float(const tracefuse_attrs* attrs, const char* name,
                            tracefuse_status* status);
int tracefuse_attrs_bool(const tracefuse_attrs* attrs, const char* name, tracefuse_status* status);
const char* tracefuse_attrs_string(const tracefuse_attrs* attrs, const char* name,
                                   tracefuse_status* status);
const char* tracefuse_attrs_dtype(const tracefuse_attrs* attrs, const char* name,
                                  tracefuse_status* status);
/* Its dtype is NULL. */
tracefuse_type tracefuse_attrs_shape(const tracefuse_attrs* attrs, const char* name,
                                     tracefuse_status* status);
tracefuse_value* tracefuse_attrs_tensor(const tracefuse_attrs* attrs, const char* name,
                                        tracefuse_status* status);
const tracefuse_graph* tracefuse_attrs_graph(const tracefuse_attrs* attrs, const char* name,
                                             tracefuse_status* status);
int64_t tracefuse_attrs_int_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                               tracefuse_status* status);
float tracefuse_attrs_float_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                               tracefuse_status* status);
const char* tracefuse_attrs_string_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                                      tracefuse_status* status);
const char* tracefuse_attrs_dtype_at(const tracefuse_attrs* attrs, const char* name, size_t index,
                                     tracefuse_status* status);

/* ---- Ops ---- */

/* Applies one of TensorFlow's ops, or a custom one, in the current context. `attrs` may be NULL. */
tracefuse_list* tracefuse_apply(const char* op, const tracefuse_attrs* attrs,
                                tracefuse_values inputs, size_t count, tracefuse_status* status);
/* The same with attrs as text, giving the first result. */
tracefuse_value* tracefuse_op(const char* op, const char* attrs, tracefuse_values inputs,
                              size_t count, tracefuse_status* status);
/* Gives this thread's next op a source location, as in tracefuse_locate(__FILE__, __LINE__). */
void tracefuse_locate(const char* file, int line);

/* ---- Contexts ---- */

/* A context is current on the thread that made it, until it is deleted there or a newer one is
 * made. A thread without one runs ops eagerly. A callback must delete the contexts that it makes.
 */
tracefuse_context* tracefuse_eager_context_new(int is_asynchronous, tracefuse_status* status);
/* `implementation` is NULL for the default. */
tracefuse_context* tracefuse_tracing_context_new(const char* implementation,
                                                 tracefuse_status* status);
void tracefuse_context_delete(tracefuse_context* context);

/* `name` may be NULL, as may `names` and each of its entries. */
tracefuse_value* tracefuse_add_parameter(tracefuse_context* trace, tracefuse_type type,
                                         const char* name, tracefuse_status* status);
tracefuse_function* tracefuse_finalize(tracefuse_context* trace, tracefuse_values outputs,
                                       const char* const* names, size_t count,
                                       tracefuse_status* status);

/* Registers a tracing implementation that shows `observe` each node, once it is in the graph. */
void tracefuse_register_tracing_implementation(const char* name,
                                               void (*observe)(void* user,
                                                               const tracefuse_node* node,
                                                               tracefuse_status* status),
                                               void* user, tracefuse_status* status);
void tracefuse_set_default_tracing_implementation(const char* name, tracefuse_status* status);

/* ---- Functions ---- */

/* Gives its results to `results`. */
typedef void (*tracefuse_body)(void* user, tracefuse_values arguments, size_t count,
                               tracefuse_list* results, tracefuse_status* status);

tracefuse_function* tracefuse_function_new(tracefuse_body body, void* user,
                                           tracefuse_status* status);
void tracefuse_function_delete(tracefuse_function* function);
tracefuse_list* tracefuse_call(const tracefuse_function* function, tracefuse_values arguments,
                               size_t count, tracefuse_status* status);

/* The same function, with these names in its traces. */
tracefuse_function* tracefuse_named(const tracefuse_function* function, const char* const* inputs,
                                    size_t input_count, const char* const* outputs,
                                    size_t output_count, tracefuse_status* status);
/* NULL past the last one. */
const char* tracefuse_input_name(const tracefuse_function* function, size_t index);
const char* tracefuse_output_name(const tracefuse_function* function, size_t index);

/* The options are the fields of JitOptions, such as device, constant_folding and min_cluster_size.
 * Those that `options` lacks, or all if it is NULL, keep their defaults. */
tracefuse_function* tracefuse_jit(const tracefuse_function* function,
                                  const tracefuse_attrs* options, tracefuse_status* status);
tracefuse_attrs* tracefuse_default_jit_options(tracefuse_status* status);
void tracefuse_set_default_jit_options(const tracefuse_attrs* options, tracefuse_status* status);

tracefuse_function* tracefuse_grad(const tracefuse_function* function, const int* positions,
                                   size_t count, tracefuse_status* status);
tracefuse_function* tracefuse_value_and_grad(const tracefuse_function* function,
                                             const int* positions, size_t count,
                                             tracefuse_status* status);

/* Each list has an axis for every argument or result, or one for all, or none for axis 0. */
enum { TRACEFUSE_NOT_MAPPED = 1000 };
tracefuse_function* tracefuse_vmap(const tracefuse_function* function, const int* in_axes,
                                   size_t in_count, const int* out_axes, size_t out_count,
                                   tracefuse_status* status);

tracefuse_list* tracefuse_cond(const tracefuse_value* predicate, const tracefuse_function* if_true,
                               const tracefuse_function* if_false, tracefuse_values arguments,
                               size_t count, tracefuse_status* status);
/* A negative `max_iterations` is no bound. */
tracefuse_list* tracefuse_while(const tracefuse_function* condition, const tracefuse_function* body,
                                tracefuse_values state, size_t count, int64_t max_iterations,
                                tracefuse_status* status);
/* A negative `length` stands for that of `xs`. */
tracefuse_list* tracefuse_scan(const tracefuse_function* body, tracefuse_values carries,
                               size_t carry_count, tracefuse_values xs, size_t x_count,
                               int64_t length, tracefuse_status* status);

/* ---- Functions that are graphs ----
 *
 * These three and tracefuse_finalize make one, and the functions after them need one. */

tracefuse_function* tracefuse_trace(const tracefuse_function* function, const tracefuse_type* types,
                                    size_t count, tracefuse_status* status);
/* The options are signature, the lists inputs and outputs, and those of tracefuse_jit. */
tracefuse_function* tracefuse_load(const char* path, const tracefuse_attrs* options,
                                   tracefuse_status* status);
tracefuse_function* tracefuse_subgraph_to_function(const tracefuse_graph* graph,
                                                   tracefuse_values inputs, size_t input_count,
                                                   tracefuse_values outputs, size_t output_count,
                                                   tracefuse_status* status);

tracefuse_type tracefuse_input_type(const tracefuse_function* function, size_t index,
                                    tracefuse_status* status);
void tracefuse_save(const tracefuse_function* function, const char* path, tracefuse_status* status);
void tracefuse_save_model(const tracefuse_function* function, const char* folder,
                          tracefuse_status* status);
/* The options are name, folder, target, external_weights, and the lists cpu, shapes, dims and
 * state, whose entries are as in "ids=1,length", "length=1..512" and "h=next_h". */
void tracefuse_compile(const tracefuse_function* function, const tracefuse_attrs* options,
                       tracefuse_status* status);
const tracefuse_graph* tracefuse_function_graph(const tracefuse_function* function,
                                                tracefuse_status* status);
void tracefuse_register_function(const char* name, const tracefuse_function* function,
                                 tracefuse_status* status);

void tracefuse_unregister_function(const char* name, tracefuse_status* status);
tracefuse_list* tracefuse_call_registered(const char* name, tracefuse_values arguments,
                                          size_t count, tracefuse_status* status);

/* ---- The gradient tape ---- */

tracefuse_tape* tracefuse_tape_new(int is_persistent, tracefuse_status* status);
void tracefuse_tape_delete(tracefuse_tape* tape);
void tracefuse_tape_watch(tracefuse_tape* tape, const tracefuse_value* value,
                          tracefuse_status* status);
void tracefuse_tape_unwatch(tracefuse_tape* tape, const tracefuse_value* value,
                            tracefuse_status* status);
/* `seeds` is NULL, or has an entry for each target, where NULL stands for ones. A source that is
 * not floating or complex gets zeros. */
tracefuse_list* tracefuse_tape_gradient(tracefuse_tape* tape, tracefuse_values targets,
                                        tracefuse_values seeds, size_t target_count,
                                        tracefuse_values sources, size_t source_count,
                                        tracefuse_status* status);
/* `gradient` takes the inputs, the outputs and then the outputs' gradients, and gives the inputs'.
 */
tracefuse_list* tracefuse_custom_gradient(tracefuse_values inputs, size_t input_count,
                                          tracefuse_values outputs, size_t output_count,
                                          const tracefuse_function* gradient,
                                          tracefuse_status* status);

/* ---- Variables ---- */

/* `name` may be NULL. A function that uses the variable keeps it alive. */
tracefuse_variable* tracefuse_variable_new(const tracefuse_value* initial, const char* name,
                                           tracefuse_status* status);
void tracefuse_variable_delete(tracefuse_variable* variable);
tracefuse_type tracefuse_variable_type(const tracefuse_variable* variable);
tracefuse_value* tracefuse_variable_get(const tracefuse_variable* variable,
                                        tracefuse_status* status);
void tracefuse_variable_assign(const tracefuse_variable* variable, const tracefuse_value* value,
                               tracefuse_status* status);
/* For ops such as AssignAddVariableOp. */
tracefuse_value* tracefuse_variable_handle(const tracefuse_variable* variable,
                                           tracefuse_status* status);
void tracefuse_save_variables(const tracefuse_variable* const* variables, size_t count,
                              const char* path, tracefuse_status* status);
void tracefuse_restore_variables(const tracefuse_variable* const* variables, size_t count,
                                 const char* path, tracefuse_status* status);

/* ---- Introspection ----
 *
 * An index past the end is TRACEFUSE_OUT_OF_RANGE. These values may only be used while their graph
 * lives. */

size_t tracefuse_graph_size(const tracefuse_graph* graph);
const tracefuse_node* tracefuse_graph_node_at(const tracefuse_graph* graph, size_t index,
                                              tracefuse_status* status);
const tracefuse_node* tracefuse_graph_find(const tracefuse_graph* graph, const char* name,
                                           tracefuse_status* status);
tracefuse_list* tracefuse_graph_parameters(const tracefuse_graph* graph, tracefuse_status* status);
tracefuse_list* tracefuse_graph_results(const tracefuse_graph* graph, tracefuse_status* status);

const char* tracefuse_node_name(const tracefuse_node* node);
const char* tracefuse_node_op(const tracefuse_node* node);
/* "file:line", or empty. */
const char* tracefuse_node_location(const tracefuse_node* node);
const tracefuse_attrs* tracefuse_node_attrs(const tracefuse_node* node);
/* All of them if `argument` is NULL, and otherwise those for that argument of the op. */
tracefuse_list* tracefuse_node_inputs(const tracefuse_node* node, const char* argument,
                                      tracefuse_status* status);
tracefuse_list* tracefuse_node_outputs(const tracefuse_node* node, tracefuse_status* status);
size_t tracefuse_node_control_input_count(const tracefuse_node* node);
const tracefuse_node* tracefuse_node_control_input_at(const tracefuse_node* node, size_t index,
                                                      tracefuse_status* status);
size_t tracefuse_node_use_count(const tracefuse_node* node);
/* A node that reads an output of this one. `*operand`, unless that is NULL, says as which input. */
const tracefuse_node* tracefuse_node_use_at(const tracefuse_node* node, size_t index, int* operand,
                                            tracefuse_status* status);
/* NULL for an eager value. `*output`, unless that is NULL, says which output the value is. */
const tracefuse_node* tracefuse_value_node(const tracefuse_value* value, int* output);

/* ---- Extension ---- */

/* `values` has the op's inputs, its outputs and then the outputs' gradients. It gives the gradients
 * of the leading inputs, made with ops. */
typedef void (*tracefuse_gradient)(void* user, const tracefuse_attrs* attrs,
                                   tracefuse_values values, size_t count, tracefuse_list* results,
                                   tracefuse_status* status);

typedef struct {
  /* sizeof(tracefuse_custom_op), so that fields can be added. */
  size_t size;
  /* Such as "Scale(x: T) -> y: T; T: float32, by = 2.0". */
  const char* signature;
  void* user;
  /* Adds one shape for each result. The inputs have types, and perhaps no elements. */
  void (*shape)(void* user, const tracefuse_attrs* attrs, tracefuse_values inputs, size_t count,
                tracefuse_shapes* results, tracefuse_status* status);
  /* Makes the kernel of one node. If it is NULL, the kernel is `user`. */
  void* (*create)(void* user, const tracefuse_attrs* attrs, tracefuse_status* status);
  /* May be called from several threads at once, and applies no ops. */
  void (*compute)(void* kernel, tracefuse_values inputs, size_t count, tracefuse_list* results,
                  tracefuse_status* status);
  /* Gets each kernel that `create` made without failing. May be NULL. */
  void (*destroy)(void* kernel);
  /* May be NULL. */
  tracefuse_gradient gradient;
} tracefuse_custom_op;

void tracefuse_shapes_add(tracefuse_shapes* shapes, int rank, const int64_t* dims,
                          tracefuse_status* status);
void tracefuse_register_custom_op(const tracefuse_custom_op* op, tracefuse_status* status);
void tracefuse_register_gradient(const char* op, tracefuse_gradient gradient, void* user,
                                 tracefuse_status* status);

/* Sees each node with the new values of its inputs. To replace the node, it gives one value for
 * each output, made with ops, and returns 1. */
typedef int (*tracefuse_rewrite)(void* user, const tracefuse_node* node, tracefuse_values inputs,
                                 size_t count, tracefuse_list* results, tracefuse_status* status);
/* `phase` is "specialized", "optimized" or "lowered". */
void tracefuse_register_pass(const char* name, const char* phase, tracefuse_rewrite rewrite,
                             void* user, tracefuse_status* status);
void tracefuse_unregister_pass(const char* name, tracefuse_status* status);

/* A plugin defines this, and registers its ops and passes there. */
void tracefuse_plugin_init(tracefuse_status* status);
void tracefuse_load_plugin(const char* path, tracefuse_status* status);

/* ---- The parallel device ---- */

typedef struct {
  const char* kind; /* NULL for "cpu". */
  const int* cores;
  size_t core_count;
  const tracefuse_device* nested; /* If set, the member is that device. */
} tracefuse_member;

/* If `members` is NULL, `count` replicas divide this process's cores. The options are mpi, and
 * timeout in seconds. Contexts, and devices that it is nested in, keep a device alive. */
tracefuse_device* tracefuse_device_new(const tracefuse_member* members, size_t count,
                                       const tracefuse_attrs* options, tracefuse_status* status);
void tracefuse_device_delete(tracefuse_device* device);
int tracefuse_is_mpi_job(void);
int tracefuse_device_replica_count(const tracefuse_device* device);
int tracefuse_device_local_count(const tracefuse_device* device);
int tracefuse_device_first_replica(const tracefuse_device* device);
tracefuse_context* tracefuse_parallel_context_new(const tracefuse_device* device,
                                                  tracefuse_status* status);

tracefuse_value* tracefuse_pack(const tracefuse_device* device, tracefuse_values components,
                                size_t count, tracefuse_status* status);
tracefuse_list* tracefuse_unpack(const tracefuse_device* device, const tracefuse_value* value,
                                 tracefuse_status* status);
tracefuse_value* tracefuse_broadcast(const tracefuse_device* device, const tracefuse_value* value,
                                     tracefuse_status* status);
tracefuse_value* tracefuse_shard(const tracefuse_device* device, const tracefuse_value* batch,
                                 tracefuse_status* status);
/* The value's type, or an error if its components differ in shape. */
tracefuse_type tracefuse_common_type(const tracefuse_device* device, const tracefuse_value* value,
                                     tracefuse_status* status);

/* These act on the current context's device. `reduction` is "sum", "mean", "min" or "max". */
tracefuse_value* tracefuse_replica_id(tracefuse_status* status);
tracefuse_list* tracefuse_all_reduce(tracefuse_values values, size_t count, const char* reduction,
                                     tracefuse_status* status);
tracefuse_value* tracefuse_all_gather(const tracefuse_value* value, tracefuse_status* status);
tracefuse_value* tracefuse_reduce_scatter(const tracefuse_value* value, const char* reduction,
                                          tracefuse_status* status);
tracefuse_value* tracefuse_broadcast_from(const tracefuse_value* value, int root,
                                          tracefuse_status* status);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
