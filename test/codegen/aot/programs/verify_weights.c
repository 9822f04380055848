/* Prints why the weights file named by the last argument is refused, or "ok". Any argument
 * before it turns verifying off. */
#include <stdio.h>

#include "first.h"

int main(int argc, char** argv) {
  const first_options options = {
      .threads = 1, .verify_weights = argc > 2 ? -1 : 0, .weights_path = argv[argc - 1]};
  first_context* context = NULL;
  puts(first_create_with(&options, &context) == 0 ? "ok" : first_error(NULL));
  first_destroy(context);
  return 0;
}
