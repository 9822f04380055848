// What LLVM would take from libgcc on a processor that lacks the instruction, and memmove.
// codegen/emit/portable.cc copies each into the objects that need it. Nothing here may divide
// integers or convert 64-bit ones, since that would need these very functions.
#include <stddef.h>
#include <stdint.h>

uint64_t portable_udiv(uint64_t a, uint64_t b) {
  // No quotient of 32-bit numbers is so near a whole one that float64 would round it there.
  if ((a | b) >> 32 == 0) return (uint32_t)((double)(uint32_t)a / (uint32_t)b);
  uint64_t quotient = 0;
  for (int shift = __builtin_clzll(b) - __builtin_clzll(a | 1); shift >= 0; --shift) {
    if (a < b << shift) continue;
    a -= b << shift;
    quotient |= (uint64_t)1 << shift;
  }
  return quotient;
}

static uint64_t size_of(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }

int64_t portable_sdiv(int64_t a, int64_t b) {
  const uint64_t size = portable_udiv(size_of(a), size_of(b));
  return (int64_t)((a < 0) != (b < 0) ? -size : size);
}

double portable_uitofp(uint64_t x) { return (uint32_t)(x >> 32) * 0x1p32 + (uint32_t)x; }
double portable_sitofp(int64_t x) { return (int32_t)(x >> 32) * 0x1p32 + (uint32_t)x; }

// The bits that float64 has no room for leave a mark in the next one, so that it rounds only once.
float portable_uitofpf(uint64_t x) {
  return (float)portable_uitofp(x >> 53 == 0 ? x : (x | ((x & 0x7FF) + 0x7FF)) >> 11 << 11);
}

float portable_sitofpf(int64_t x) {
  const float size = portable_uitofpf(size_of(x));
  return x < 0 ? -size : size;
}

// For either signedness. What does not fit gives any number.
uint64_t portable_fptoi(double x) {
  const double size = __builtin_fabs(x);
  if (!(size < 0x1p64)) return 0;
  const uint32_t high = (uint32_t)(size * 0x1p-32);
  const uint64_t whole = (uint64_t)high << 32 | (uint32_t)(size - high * 0x1p32);
  return x < 0 ? -whole : whole;
}

// Copies pieces that are no longer than the distance, from the end that is overwritten first.
void portable_memmove(char* to, const char* from, size_t bytes) {
  const uintptr_t down = (uintptr_t)from - (uintptr_t)to;
  const uintptr_t distance = (intptr_t)down < 0 ? -down : down;
  for (size_t done = 0; done < bytes && distance > 0; done += distance) {
    const size_t count = bytes - done < distance ? bytes - done : distance;
    const size_t at = down == distance ? done : bytes - done - count;
    __builtin_memcpy(to + at, from + at, count);
  }
}
