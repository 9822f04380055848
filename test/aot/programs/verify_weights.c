/* Prints why the weights file named by the argument is refused, or "ok". */
#include <stdio.h>

#include "first.h"

int main(int argc, char** argv) {
  const first_options options = {1, 1, NULL, 0, argv[argc - 1]};
  first_context* context = NULL;
  puts(first_create_with(&options, &context) == 0 ? "ok" : first_error(NULL));
  first_destroy(context);
  return 0;
}
