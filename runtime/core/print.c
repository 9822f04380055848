// Writes what a model prints. A line that fits the buffer leaves in one piece.
#include "runtime/core/program.h"
#include "runtime/core/system.h"

enum { BUFFER_BYTES = 4096, NUMBER_BYTES = 32 };

// With few digits if they give the same number back, and otherwise with enough that they do.
static int write_real(char* to, int64_t bits, bool is_single) {
  double real = 0;
  memcpy(&real, &bits, sizeof real);
  if (real != real) return snprintf(to, NUMBER_BYTES, "nan");
  const int length = snprintf(to, NUMBER_BYTES, "%.*g", is_single ? 6 : 15, real);
  const double read = strtod(to, NULL);
  if ((is_single ? (float)read : read) == real) return length;
  return snprintf(to, NUMBER_BYTES, "%.*g", is_single ? 9 : 17, real);
}

void tracefuse_print(const char* message, const int64_t* numbers) {
  const int file = *message++ - '0';
  char text[BUFFER_BYTES + NUMBER_BYTES];
  while (*message != '\0') {
    int length = 0;
    for (; *message != '\0' && length < BUFFER_BYTES; ++message) {
      if (*message != '%' || *++message == '%') {
        text[length++] = *message;
      } else if (*message == 'd' || *message == 'u') {
        length += snprintf(text + length, NUMBER_BYTES, *message == 'd' ? "%lld" : "%llu",
                           (long long)*numbers++);
      } else {
        length += write_real(text + length, *numbers++, *message == 'f');
      }
    }
    dprintf(file, "%.*s", length, text);
  }
}
