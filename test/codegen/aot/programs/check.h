/* What the test programs share, in C99 that is also C++. */
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                      \
  do {                                                        \
    if (!(condition)) {                                       \
      fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
      exit(1);                                                \
    }                                                         \
  } while (0)

/* Elements [first, first + count) of the pattern. */
static inline void Fill(float* values, size_t first, size_t count) {
  for (size_t i = 0; i < count; ++i) values[i] = (float)((int)((first + i) * 7 % 13) - 6) * 0.125F;
}

/* Whether `values` are elements [first, first + count) of the file, within rounding. */
static inline int Matches(const float* values, const char* path, size_t first, size_t count) {
  FILE* file = fopen(path, "rb");
  CHECK(file && fseek(file, (long)(first * sizeof(float)), SEEK_SET) == 0);
  size_t same = 0;
  for (float want = 0; same < count && fread(&want, sizeof want, 1, file) == 1; ++same) {
    if (!(fabsf(values[same] - want) <= 1e-5F + 1e-4F * fabsf(want))) break;
  }
  fclose(file);
  return same == count;
}
