// W complex FFTs at once, one in each lane, so that no butterfly needs a shuffle.
// Decimation in frequency, in place: the data stay in L1, and bins end up in digit-reversed order.
#pragma once

#include "simd.h"

struct Complex {
  vec re, im;
};
struct Twiddle {
  float re, im;
};

INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
INLINE Complex operator*(Complex a, float k) { return {a.re * k, a.im * k}; }
INLINE Complex operator*(Complex a, Twiddle w) { return {a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re}; }

// a - ib and a + ib.
INLINE void quarter_turns(Complex a, Complex b, Complex& minus, Complex& plus) {
  minus = {a.re + b.im, a.im - b.re};
  plus = {a.re - b.im, a.im + b.re};
}

template <int R> INLINE void butterfly(Complex* x) {
  if constexpr (R == 2) {
    Complex sum = x[0] + x[1];
    x[1] = x[0] - x[1];
    x[0] = sum;
  } else if constexpr (R == 3) {
    Complex sum = x[1] + x[2];
    quarter_turns(x[0] - sum * 0.5f, (x[1] - x[2]) * 0.86602540378f, x[1], x[2]);
    x[0] = x[0] + sum;
  } else if constexpr (R == 4) {
    Complex even = x[0] + x[2], odd = x[1] + x[3];
    quarter_turns(x[0] - x[2], x[1] - x[3], x[1], x[3]);
    x[0] = even + odd;
    x[2] = even - odd;
  } else {
    constexpr float c1 = 0.30901699437f, c2 = -0.80901699437f, s1 = 0.95105651630f, s2 = 0.58778525229f;
    Complex a1 = x[1] + x[4], a2 = x[2] + x[3], b1 = x[1] - x[4], b2 = x[2] - x[3];
    quarter_turns(x[0] + a1 * c1 + a2 * c2, b1 * s1 + b2 * s2, x[1], x[4]);
    quarter_turns(x[0] + a1 * c2 + a2 * c1, b1 * s2 - b2 * s1, x[2], x[3]);
    x[0] = x[0] + a1 + a2;
  }
}

// The butterflies at one offset of every block: they share their twiddles, which stay in registers.
template <int R, bool TURN>
INLINE void butterflies(Complex* z, const Complex* end, int64_t gap, const Twiddle* circle, int turn) {
  Twiddle w[R];
  for (int r = 1; r < R; r++) w[r] = circle[turn * r];
  for (; z < end; z += R * gap) {
    Complex x[R];
    for (int r = 0; r < R; r++) x[r] = {z[r * gap].re, z[r * gap].im};
    butterfly<R>(x);
    for (int r = 0; r < R; r++) {
      Complex y = TURN && r ? x[r] * w[r] : x[r];
      z[r * gap].re = y.re;
      z[r * gap].im = y.im;
    }
  }
}

template <int R> static void pass(Complex* z, int size, int gap, const Twiddle* circle, int step) {
  butterflies<R, false>(z, z + size, gap, circle, 0);
  for (int j = 1; j < gap; j++) butterflies<R, true>(z + j, z + size, gap, circle, j * step);
}

// Any other prime, by its definition. Summing in short runs keeps the rounding error near an FFT's.
static void prime_pass(Complex* z, int size, int radix, int gap, const Twiddle* circle, int step, Complex* x) {
  for (int block = 0; block < size; block += radix * gap)
    for (int j = 0; j < gap; j++) {
      for (int r = 0; r < radix; r++) x[r] = z[block + j + r * gap];
      for (int k = 0; k < radix; k++) {
        Complex sum{};
        for (int r = 0, turn = 0; r < radix;) {
          Complex run{};
          for (int stop = r + 16 < radix ? r + 16 : radix; r < stop; r++) {
            run = run + x[r] * circle[turn * gap * step];
            turn += turn + k < radix ? k : k - radix;
          }
          sum = sum + run;
        }
        z[block + j + k * gap] = sum * circle[j * k * step];
      }
    }
}

// `circle` holds `points` roots of unity, a multiple of `size`. `radices` ends in 0.
static void fft(Complex* z, int size, const int32_t* radices, const Twiddle* circle, int points, Complex* spare) {
  for (int block = size; *radices; block /= *radices++) {
    int gap = block / *radices, step = points / block;
    switch (*radices) {
      case 2: pass<2>(z, size, gap, circle, step); break;
      case 3: pass<3>(z, size, gap, circle, step); break;
      case 4: pass<4>(z, size, gap, circle, step); break;
      case 5: pass<5>(z, size, gap, circle, step); break;
      default: prime_pass(z, size, *radices, gap, circle, step, spare);
    }
    if (size * sizeof(Complex) > 16384) {  // too much for L1: finish one block before the next
      for (int at = 0; at < size; at += gap) fft(z + at, gap, radices + 1, circle, points, spare);
      return;
    }
  }
}
