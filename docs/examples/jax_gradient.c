/* Calls a JAX function and its gradient. Its argument is a file that this writes:
 *
 *   energy = jax.jit(lambda x: jnp.sum(x * jnp.sin(x)))
 *   exported = jax.export.export(energy)(jax.ShapeDtypeStruct((3,), "float32"))
 *   pathlib.Path("energy.jax").write_bytes(exported.serialize(vjp_order=1)) */
#include <stdio.h>
#include <tracefuse/c_api.h>

static int is_near(float found, float expected) {
  return found > expected - 1e-4F && found < expected + 1e-4F;
}

int main(int argc, char** argv) {
  const char* path = argc > 1 ? argv[1] : "energy.jax";
  const int64_t length = 3;
  const float numbers[3] = {0, 1, 2};
  float y = 0;
  float dx[3] = {0, 0, 0};
  tracefuse_status* status = tracefuse_status_new();
  tracefuse_value* x =
      tracefuse_value_new((tracefuse_type){"float32", 1, &length}, numbers, status);
  tracefuse_value* weight = tracefuse_scalar("float32", 1, status);
  const tracefuse_value* arguments[2] = {x, weight};
  tracefuse_attrs* options = tracefuse_attrs_new(NULL, status);
  tracefuse_attrs_set_string(options, "signature", "vjp", status);

  tracefuse_function* energy = tracefuse_load(path, NULL, status);
  tracefuse_function* gradient = tracefuse_load(path, options, status);
  tracefuse_list* values = tracefuse_call(energy, arguments, 1, status);
  tracefuse_list* slopes = tracefuse_call(gradient, arguments, 2, status);
  tracefuse_value_read(tracefuse_list_at(values, 0, status), &y, sizeof y, status);
  tracefuse_value_read(tracefuse_list_at(slopes, 0, status), dx, sizeof dx, status);
  printf("energy %g, gradient %g %g %g\n", y, dx[0], dx[1], dx[2]);

  tracefuse_list_delete(slopes);
  tracefuse_list_delete(values);
  tracefuse_function_delete(gradient);
  tracefuse_function_delete(energy);
  tracefuse_attrs_delete(options);
  tracefuse_value_delete(weight);
  tracefuse_value_delete(x);
  tracefuse_status_delete(status);
  return is_near(y, 2.66007F) && is_near(dx[1], 1.38177F) && is_near(dx[2], 0.07700F) ? 0 : 1;
}
