// Writes what a model prints. A line that fits the buffer leaves in one piece.
//
// Numbers are spelt as by C's %g, but without printf: its digits follow the program's locale, and
// differ between C runtimes.
#include "runtime/core/program.h"
#include "runtime/core/system.h"

enum { BUFFER_BYTES = 4096, NUMBER_BYTES = 32, MOST_DIGITS = 800 };

// A whole number, lowest digit first. Every digit past `count` is zero.
typedef struct {
  int count;
  uint8_t digits[MOST_DIGITS];
} decimal;

// Multiplies the digits from `first` on, and adds `carry` to them.
static void multiply(decimal* number, int first, uint32_t factor, uint32_t carry) {
  int i = first;
  for (; i < number->count || carry != 0; ++i) {
    carry += number->digits[i] * factor;
    number->digits[i] = carry % 10;
    carry /= 10;
  }
  number->count = i;
}

// Exactly whole * 2^exponent. For a negative exponent, it has -exponent digits after the point.
static decimal exactly(uint64_t whole, int exponent) {
  decimal number = {0};
  for (int shift = 48; shift >= 0; shift -= 16)
    multiply(&number, 0, 1 << 16, (whole >> shift) & 0xFFFF);
  for (int i = 0; i < exponent; ++i) multiply(&number, 0, 2, 0);
  for (int i = 0; i > exponent; --i) multiply(&number, 0, 5, 0);
  return number;
}

static int compare(const decimal* a, const decimal* b) {
  int i = (a->count > b->count ? a->count : b->count) - 1;
  while (i > 0 && a->digits[i] == b->digits[i]) --i;
  return a->digits[i] - b->digits[i];
}

// To nearest, with ties to even.
static decimal rounded(decimal number, int precision) {
  const int last = number.count - precision;
  if (last <= 0) return number;
  bool breaks_tie = number.digits[last] & 1;
  for (int i = 0; i < last - 1; ++i) breaks_tie |= number.digits[i] != 0;
  const bool goes_up = number.digits[last - 1] + breaks_tie > 5;
  memset(number.digits, 0, last);
  multiply(&number, last, 1, goes_up);
  return number;
}

static char* write_text(char* to, const char* text) {
  while (*text != '\0') *to++ = *text++;
  return to;
}

static char* write_whole(char* to, uint64_t whole) {
  const decimal number = exactly(whole, 0);
  for (int i = whole != 0 ? number.count - 1 : 0; i >= 0; --i)
    *to++ = (char)('0' + number.digits[i]);
  return to;
}

// `units` is the place of the digit before the point.
static char* write_digits(char* to, const decimal* number, int units, int precision) {
  const int power = number->count - 1 - units;
  const bool has_exponent = power < -4 || power >= precision;
  if (has_exponent) units = number->count - 1;
  int last = 0;
  while (last < units && number->digits[last] == 0) ++last;
  for (int i = power < 0 ? units : number->count - 1; i >= last; --i) {
    if (i == units - 1) *to++ = '.';
    *to++ = (char)('0' + number->digits[i]);
  }
  if (!has_exponent) return to;
  const int size = power < 0 ? -power : power;
  to = write_text(to, power < 0 ? "e-" : "e+");
  return write_whole(write_text(to, size < 10 ? "0" : ""), size);
}

// With few digits if they give the same number back, and otherwise with enough that they do.
static char* write_real(char* to, uint64_t bits, bool is_single) {
  const uint64_t one = (uint64_t)1 << 52;
  const int field = (int)(bits >> 52 & 0x7FF);
  const uint64_t fraction = bits & (one - 1);
  if (field == 0x7FF && fraction != 0) return write_text(to, "nan");
  if (bits >> 63) *to++ = '-';
  if (field == 0x7FF || bits << 1 == 0) return write_text(to, field != 0 ? "inf" : "0");

  // The number is `whole` steps of 2^exponent, as far as its type's neighbours are from it.
  const int least = is_single ? -149 : -1074;
  uint64_t whole = field != 0 ? one | fraction : fraction;
  int exponent = (field != 0 ? field : 1) - 1075;
  for (; is_single && (whole >> 24 != 0 || exponent < least); ++exponent) whole >>= 1;

  // In quarter steps. Below a power of two, the neighbour is half as far.
  const decimal number = exactly(4 * whole, exponent - 2);
  const decimal low =
      exactly(4 * whole - (fraction == 0 && exponent > least ? 1 : 2), exponent - 2);
  const decimal high = exactly(4 * whole + 2, exponent - 2);
  int precision = is_single ? 6 : 15;
  decimal shown = rounded(number, precision);
  const int margin = (int)(whole & 1);  // A tie goes to the even neighbour.
  if (compare(&shown, &low) < margin || compare(&high, &shown) < margin) {
    precision = is_single ? 9 : 17;
    shown = rounded(number, precision);
  }
  return write_digits(to, &shown, exponent < 2 ? 2 - exponent : 0, precision);
}

void tracefuse_print(const char* message, const int64_t* numbers) {
  const int stream = *message++ - '0';
  char text[BUFFER_BYTES + NUMBER_BYTES];
  while (*message != '\0') {
    char* to = text;
    for (; *message != '\0' && to < text + BUFFER_BYTES; ++message) {
      if (*message != '%' || *++message == '%') {
        *to++ = *message;
      } else if (*message == 'd' && *numbers < 0) {
        to = write_whole(write_text(to, "-"), -(uint64_t)*numbers++);
      } else if (*message == 'd' || *message == 'u') {
        to = write_whole(to, *numbers++);
      } else {
        to = write_real(to, *numbers++, *message == 'f');
      }
    }
    system_write(stream, text, to - text);
  }
}
