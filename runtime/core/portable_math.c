// The functions of libm that kernels call, for the platforms that have none, or none that every C
// runtime agrees on. codegen/emit/portable.cc copies each into the objects that need it.
//
// They are within 4 ulp and give C's results at the special values, but do not set errno. Where one
// float64 has too few digits, they compute with the sum of two.
#include <stdbool.h>
#include <stdint.h>

#define INFINITE __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static const uint64_t kSign = (uint64_t)1 << 63;
static const uint64_t kHiddenBit = (uint64_t)1 << 52;

typedef struct {
  double high;
  double low;
} pair;

static const pair kHalfPi = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54};
// The first part has 33 bits, so that its product with an exponent is exact.
static const pair kLn2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};

typedef union {
  double real;
  uint64_t bits;
} word;

static uint64_t bits_of(double x) { return (word){.real = x}.bits; }
static double from_bits(uint64_t bits) { return (word){.bits = bits}.real; }
static double size_of(double x) { return from_bits(bits_of(x) & ~kSign); }
static bool is_negative(double x) { return (bits_of(x) & kSign) != 0; }
static double with_sign_of(double x, double size) { return is_negative(x) ? -size : size; }
static double power_of_two(int n) { return from_bits((uint64_t)(n + 1023) << 52); }
static double scaled(double x, int n) { return x * power_of_two(n / 2) * power_of_two(n - n / 2); }
static int nearest(double x) { return (int)(x + with_sign_of(x, 0.5)); }

// A finite |x| that is not zero is the result, of 53 bits, times 2^exponent.
static uint64_t take_apart(double x, int* exponent) {
  const int field = (int)(bits_of(x) >> 52 & 0x7FF);
  uint64_t whole = (bits_of(x) & (kHiddenBit - 1)) | (field != 0 ? kHiddenBit : 0);
  for (*exponent = (field != 0 ? field : 1) - 1075; whole < kHiddenBit; --*exponent) whole <<= 1;
  return whole;
}

// For a whole number of 53 bits, that number times 2^-52.
static double significand(uint64_t whole) { return from_bits(whole + ((uint64_t)1022 << 52)); }

static pair exact_sum(double a, double b) {
  const double sum = a + b;
  const double taken = sum - a;
  return (pair){sum, (a - (sum - taken)) + (b - taken)};
}

static pair halves(double x) {
  const double spread = x * (0x1p27 + 1);
  const double high = spread - (spread - x);
  return (pair){high, x - high};
}

static pair exact_product(double a, double b) {
  const pair x = halves(a);
  const pair y = halves(b);
  const double product = a * b;
  return (pair){product,
                x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

static pair add(pair a, pair b) {
  const pair sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + a.low + b.low);
}

static pair times(pair a, pair b) {
  const pair product = exact_product(a.high, b.high);
  return exact_sum(product.high, product.low + a.high * b.low + a.low * b.high);
}

static pair negated(pair a) { return (pair){-a.high, -a.low}; }

// x^0 / first + x^1 / (first + 2) + ..., up to 1 / last.
__attribute__((always_inline)) static double over_odds(double x, int first, int last) {
  double sum = 0;
#pragma unroll
  for (int n = last; n >= first; n -= 2) sum = sum * x + 1.0 / n;
  return sum;
}

// x^0 / first! + x^1 / (first + step)! + ..., up to 1 / last!.
__attribute__((always_inline)) static double over_factorials(double x, int first, int step,
                                                             int last) {
  double factorials[20] = {1};
#pragma unroll
  for (int n = 1; n < COUNT(factorials); ++n) factorials[n] = factorials[n - 1] * n;
  double sum = 0;
#pragma unroll
  for (int n = last; n >= first; n -= step) sum = sum * x + 1 / factorials[n];
  return sum;
}

// e^x is 2^exponent * (1 + the result), for |x| below 1,000.
static pair reduced_exp(pair x, int* exponent) {
  const int n = *exponent = nearest(x.high * (1 / (kLn2.high + kLn2.low)));
  const pair r = exact_sum(x.high - n * kLn2.high, x.low - n * kLn2.low);
  return exact_sum(r.high, r.low + r.high * (r.low + r.high * over_factorials(r.high, 2, 1, 14)));
}

static double exp_of(pair x) {
  int exponent = 0;
  const pair rest = reduced_exp(x, &exponent);
  return scaled(add((pair){1, 0}, rest).high, exponent);
}

// For a finite x above zero. With s = (m - 1) / (m + 1), log m = 2s + 2s^3 / 3 + 2s^5 / 5 + ...
static pair log_of(double x) {
  static const pair kTwoThirds = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
  int exponent = 0;
  double m = significand(take_apart(x, &exponent));
  exponent += 52;
  if (m > 1.4142) {
    m /= 2;
    ++exponent;
  }
  const pair below = exact_sum(m, 1);
  const double guess = (m - 1) / below.high;
  const pair back = exact_product(guess, below.high);
  const pair s = {guess, (m - 1 - back.high - back.low - guess * below.low) / below.high};
  const pair square = times(s, s);
  const pair factor = add(kTwoThirds, (pair){2 * square.high * over_odds(square.high, 5, 27), 0});
  const pair log_m = add((pair){2 * s.high, 2 * s.low}, times(times(square, s), factor));
  return add(exact_sum(exponent * kLn2.high, exponent * kLn2.low), log_m);
}

double portable_expm1(double x) {
  if (!(size_of(x) > 0x1p-54)) return x;
  if (x < -40) return -1;
  if (x > 50) return x > 710 ? INFINITE : exp_of((pair){x, 0});
  int exponent = 0;
  const pair rest = reduced_exp((pair){x, 0}, &exponent);
  const double scale = power_of_two(exponent);
  return add(exact_sum(scale, -1), (pair){scale * rest.high, scale * rest.low}).high;
}

double portable_log1p(double x) {
  if (!(size_of(x) > 0x1p-54) || x == INFINITE) return x;
  if (x <= -1) return x == -1 ? -INFINITE : NOT_A_NUMBER;
  const pair sum = exact_sum(1, x);
  return add(log_of(sum.high), (pair){sum.low / sum.high, 0}).high;
}

double portable_tanh(double x) {
  if (size_of(x) > 20) return with_sign_of(x, 1);
  const double grown = portable_expm1(2 * size_of(x));
  return with_sign_of(x, grown / (grown + 2));
}

double portable_fmod(double x, double y) {
  if (!(size_of(x) < INFINITE) || !(size_of(y) > 0)) return NOT_A_NUMBER;
  if (size_of(x) < size_of(y)) return x;
  int exponent = 0;
  int least = 0;
  uint64_t rest = take_apart(x, &exponent);
  const uint64_t divisor = take_apart(y, &least);
  for (; exponent >= least; --exponent) rest = (rest >= divisor ? rest - divisor : rest) << 1;
  if (rest == 0) return with_sign_of(x, 0);
  if (rest >= 2 * kHiddenBit) {
    rest >>= 1;
    ++exponent;
  }
  for (; rest < kHiddenBit; --exponent) rest <<= 1;
  return with_sign_of(x, scaled(significand(rest), exponent + 52));
}

// Whether `y` is a multiple of `unit`, which is 1 or 2.
static bool is_multiple(double y, double unit) {
  const double shifter = 0x1p52 * unit;
  return size_of(y) >= shifter || size_of(y) + shifter - shifter == size_of(y);
}

double portable_pow(double x, double y) {
  if (y == 0 || x == 1) return 1;
  if (x != x || y != y) return x + y;
  const double base = size_of(x);
  const bool is_extreme = base == 0 || base == INFINITE;
  if (x < 0 && !is_extreme && !is_multiple(y, 1)) return NOT_A_NUMBER;
  const double sign = is_multiple(y, 1) && !is_multiple(y, 2) ? with_sign_of(x, 1) : 1;
  if (base == 1) return sign;
  const pair logarithm = is_extreme ? (pair){INFINITE, 0} : log_of(base);
  if (size_of(logarithm.high * y) > 800) return sign * ((base > 1) == (y > 0) ? INFINITE : 0);
  return sign * exp_of(times(logarithm, (pair){y, 0}));
}

// atan t = atan c + atan((t - c) / (1 + t c)), where c is the quarter that is nearest to t.
double portable_atan2(double y, double x) {
  static const pair kAngles[] = {{0, 0},
                                 {0x1.f5b75f92c80ddp-3, 0x1.8ab6e3cf7afbdp-57},
                                 {0x1.dac670561bb4fp-2, 0x1.a2b7f222f65e2p-56},
                                 {0x1.4978fa3269ee1p-1, 0x1.2419a87f2a458p-56},
                                 {0x1.921fb54442d18p-1, 0x1.1a62633145c07p-55}};
  if (x != x || y != y) return x + y;
  const bool is_steep = size_of(y) > size_of(x);
  const double near = size_of(is_steep ? x : y);
  const double far = size_of(is_steep ? y : x);
  const double t = near == 0 ? 0 : near == far ? 1 : near / far;
  const int quarters = nearest(4 * t);
  const double r = (4 * t - quarters) / (4 + t * quarters);
  pair angle = add(kAngles[quarters], (pair){r, -r * r * r * over_odds(-r * r, 3, 19)});
  if (is_steep) angle = add(kHalfPi, negated(angle));
  if (is_negative(x)) angle = add(add(kHalfPi, kHalfPi), negated(angle));
  return with_sign_of(y, angle.high);
}

// |x| is the result plus `quadrant` times pi / 2, modulo 2 pi. This is Payne and Hanek's reduction:
// of the bits of 2 / pi, earlier ones add only whole turns to the product, and later ones too
// little.
static pair reduced_angle(double x, int* quadrant) {
  // The first 64 bits are those before the point.
  static const uint32_t kTwoOverPi[] = {
      0,          0,          0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599,
      0x3C439041, 0xFE5163AB, 0xDEBBC561, 0xB7246E3A, 0x424DD2E0, 0x06492EEA, 0x09D1921C,
      0xFE1DEB1C, 0xB129A73E, 0xE88235F5, 0x2EBB4484, 0xE99C7026, 0xB45F7E41, 0x3991D639,
      0x835339F4, 0x9C845F8B, 0xBDF9283B, 0x1FF897FF, 0xDE05980F, 0xEF2F118B, 0x5A0A6D1F,
      0x6D367ECF, 0x27CB09B7, 0x4F463F66, 0x9E5FEA2D, 0x7527BAC7, 0xEBE5F17B, 0x3D0739F7,
      0x8A5292EA, 0x6BFB5FB1, 0x1F8D5D08, 0x56033046, 0xFC7B6BAB};
  enum { WORDS = 6 };
  *quadrant = 0;
  if (size_of(x) <= kHalfPi.high / 2) return (pair){size_of(x), 0};
  int exponent = 0;
  const uint64_t whole = take_apart(x, &exponent);
  const unsigned first_bit = exponent + 62;
  uint32_t product[WORDS] = {0};  // Highest first, with two bits before the point.
  for (int half = 0; half < 2; ++half) {
    uint64_t carry = 0;
    for (int i = WORDS - 1; i >= half; --i, carry >>= 32) {
      const uint32_t* at = kTwoOverPi + first_bit / 32 + i;
      const uint32_t window = (uint32_t)(((uint64_t)at[0] << 32 | at[1]) >> (32 - first_bit % 32));
      carry += (uint64_t)window * (uint32_t)(whole >> 32 * half) + product[i - half];
      product[i - half] = (uint32_t)carry;
    }
  }
  const uint32_t turns = (product[0] + (1U << 29)) >> 30;
  *quadrant = (int)turns;
  pair fraction = {(int32_t)(product[0] - (turns << 30)) * 0x1p-30, 0};
  for (int i = 1; i < WORDS; ++i)
    fraction = add(fraction, (pair){product[i] * power_of_two(-30 - 32 * i), 0});
  return times(fraction, kHalfPi);
}

// sin(|x| + quarter_turns * pi / 2).
static double sine(double x, int quarter_turns) {
  if (!(size_of(x) < INFINITE)) return NOT_A_NUMBER;
  int quadrant = 0;
  const pair r = reduced_angle(x, &quadrant);
  quadrant += quarter_turns;
  const double s = r.high * r.high;
  const double size = quadrant & 1 ? 1 - (s * over_factorials(-s, 2, 2, 18) + r.high * r.low)
                                   : r.high + (r.low - r.high * s * over_factorials(-s, 3, 2, 17));
  return quadrant & 2 ? -size : size;
}

double portable_sin(double x) { return with_sign_of(x, sine(x, 0)); }
double portable_cos(double x) { return sine(x, 1); }

// Taylor's series, for |x| up to 1.
static double small_erf(double x) {
  const double kFactorLessOne = 0.1283791670955126;  // The factor is 2 / sqrt(pi).
  double sum = 0;
#pragma unroll
  for (int n = 19; n >= 1; --n) sum = (sum + 1.0 / (2 * n + 1)) * (-1.0 / n * (x * x));
  return x + x * (kFactorLessOne + (1 + kFactorLessOne) * sum);
}

// For x from 1/2 on: the trapezoid rule, in steps of 1/2, on
//
//   erfc x = 2x / pi * e^(-x^2) * (the integral over t > 0 of e^(-t^2) / (t^2 + x^2)),
//
// less what the integrand's poles add to that rule. Its error is near e^(-4 pi^2).
static double large_erfc(double x) {
  static const double kHeights[] = {// e^(-t^2)
                                    0.5,
                                    0.7788007830714049,
                                    0.36787944117144233,
                                    0.10539922456186433,
                                    0.01831563888873418,
                                    0.0019304541362277093,
                                    0.00012340980408667956,
                                    4.785117392129009e-06,
                                    1.1253517471925912e-07,
                                    1.6052280551856116e-09,
                                    1.3887943864964021e-11,
                                    7.287724095819692e-14,
                                    2.3195228302435696e-16};
  static const pair kOverPi = {0x1.45f306dc9c883p-2, -0x1.6b01ec5417056p-56};
  if (x > 28) return 0;
  const pair square = exact_product(x, x);
  pair sum = {0, 0};
  for (int i = COUNT(kHeights) - 1; i >= 0; --i)
    sum = add(sum, (pair){kHeights[i] / (i * i * 0.25 + square.high), 0});
  const double poles = x < 6 ? 2 / portable_expm1(8 * kHalfPi.high * x) : 0;
  return times(times(sum, kOverPi), (pair){x, 0}).high * exp_of(negated(square)) - poles;
}

double portable_erf(double x) {
  return size_of(x) > 1 ? with_sign_of(x, 1 - large_erfc(size_of(x))) : small_erf(x);
}

double portable_erfc(double x) { return x > 0.5 ? large_erfc(x) : 1 - portable_erf(x); }

float portable_atan2f(float y, float x) { return (float)portable_atan2(y, x); }
float portable_fmodf(float x, float y) { return (float)portable_fmod(x, y); }
float portable_sinf(float x) { return (float)portable_sin(x); }
float portable_cosf(float x) { return (float)portable_cos(x); }
