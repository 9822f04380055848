/* The C API: values, ops by name, and functions with their transformations. It is C99.
 *
 * Whatever a function returns or writes to `results` belongs to the caller, who deletes it.
 * Arguments are only borrowed. Each call sets `status`, and on failure gives NULL or 0. */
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
typedef struct tracefuse_function tracefuse_function;

tracefuse_status* tracefuse_status_new(void);
void tracefuse_status_delete(tracefuse_status* status);
/* NULL after a success. The text lasts until the status is used again. */
const char* tracefuse_status_error(const tracefuse_status* status);

/* Copies dense, row-major `data`. `dtype` is NumPy's name, such as "float32". */
tracefuse_value* tracefuse_value_new(const char* dtype, const int64_t* dims, size_t rank,
                                     const void* data, tracefuse_status* status);
void tracefuse_value_delete(tracefuse_value* value);
/* Both give -1 for what is unknown or out of range. */
int tracefuse_value_rank(const tracefuse_value* value);
int64_t tracefuse_value_dim(const tracefuse_value* value, int axis);
/* Copies out an eager value, whose size must be `bytes`. */
void tracefuse_value_read(const tracefuse_value* value, void* data, size_t bytes,
                          tracefuse_status* status);

/* Applies one of TensorFlow's ops: eagerly, or as a node while a function is traced. `attrs` is
 * like "transpose_a = true, strides = [1, 2, 2, 1], padding = 'SAME', alpha = 0.5", or empty.
 * Returns the number of results, which must be at most `capacity`. */
size_t tracefuse_apply(const char* op, const char* attrs, tracefuse_value* const* inputs,
                       size_t count, tracefuse_value** results, size_t capacity,
                       tracefuse_status* status);

/* Writes a new value to each of `results`, which the library then owns. It reports a failure
 * through `status`, which it passes to the calls that it makes. */
typedef void (*tracefuse_body)(void* user, tracefuse_value* const* arguments, size_t count,
                               tracefuse_value** results, tracefuse_status* status);

/* `user` must outlive the function and all that are made from it. */
tracefuse_function* tracefuse_function_new(tracefuse_body body, void* user, size_t result_count,
                                           tracefuse_status* status);
void tracefuse_function_delete(tracefuse_function* function);
tracefuse_function* tracefuse_jit(const tracefuse_function* function, tracefuse_status* status);
tracefuse_function* tracefuse_grad(const tracefuse_function* function, int position,
                                   tracefuse_status* status);
tracefuse_function* tracefuse_vmap(const tracefuse_function* function, tracefuse_status* status);
size_t tracefuse_call(const tracefuse_function* function, tracefuse_value* const* arguments,
                      size_t count, tracefuse_value** results, size_t capacity,
                      tracefuse_status* status);
/* Traces for arguments like these, and writes a GraphDef. */
void tracefuse_save(const tracefuse_function* function, tracefuse_value* const* arguments,
                    size_t count, const char* path, tracefuse_status* status);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
