// Vectors as wide as the target's registers, in the vector extension that GCC and Clang share.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))

constexpr int W = LANES;
typedef float vec __attribute__((vector_size(4 * W)));
typedef int32_t ivec __attribute__((vector_size(4 * W)));
typedef uint32_t uvec __attribute__((vector_size(4 * W)));

template <class T> using Buffer = std::unique_ptr<T[], void (*)(void*)>;

// Null if memory has run out.
template <class T> static Buffer<T> allocate(size_t count) {
  return {static_cast<T*>(aligned_alloc(64, (count * sizeof(T) / 64 + 1) * 64)), free};
}

INLINE vec splat(float x) { return x - vec{}; }

// Keeps a NaN in `x`.
INLINE vec at_least(vec x, vec floor) { return floor > x ? floor : x; }

INLINE vec square_root(vec x) {
  for (int i = 0; i < W; i++) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// For positive normal numbers; infinity and NaN give NaN. With x = m * 2^e and m near 1,
// log m = 2 atanh(s) for s = (m - 1) / (m + 1), and four terms of that series reach float32.
INLINE vec natural_log(vec x) {
  ivec e = ((ivec)x - 0x3f3504f3) >> 23;
  vec m = (vec)((uvec)x - ((uvec)e << 23));
  vec s = (m - 1.f) / (m + 1.f), q = s * s;
  vec series = 2.f + q * (2.f / 3 + q * (2.f / 5 + q * 0.2987f));
  return __builtin_convertvector(e, vec) * 0.69314718056f + (s * series + (x - x));
}

// The same pick of four from (a0 a1 a2 a3 b0 b1 b2 b3) in every group of four lanes.
template <int A, int B, int C, int D> constexpr int pick(int lane) {
  int from = lane % 4 == 0 ? A : lane % 4 == 1 ? B : lane % 4 == 2 ? C : D;
  return lane / 4 * 4 + from % 4 + from / 4 * W;
}

template <int A, int B, int C, int D, int... I> INLINE vec shuffle(vec a, vec b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, pick<A, B, C, D>(I)...);
#else
  return __builtin_shuffle(a, b, ivec{pick<A, B, C, D>(I)...});
#endif
}

INLINE void transpose_fours(const vec* in, vec* out) {
  constexpr auto all = std::make_integer_sequence<int, W>();
  vec a = shuffle<0, 4, 1, 5>(in[0], in[1], all), b = shuffle<2, 6, 3, 7>(in[0], in[1], all);
  vec c = shuffle<0, 4, 1, 5>(in[2], in[3], all), d = shuffle<2, 6, 3, 7>(in[2], in[3], all);
  out[0] = shuffle<0, 1, 4, 5>(a, c, all);
  out[1] = shuffle<2, 3, 6, 7>(a, c, all);
  out[2] = shuffle<0, 1, 4, 5>(b, d, all);
  out[3] = shuffle<2, 3, 6, 7>(b, d, all);
}

// Four floats from each of W / 4 places, `stride` apart.
INLINE vec load_fours(const float* p, int64_t stride) {
#if defined(__AVX512F__) && LANES == 16
  __m512 v = _mm512_castps128_ps512(_mm_loadu_ps(p));
  v = _mm512_insertf32x4(v, _mm_loadu_ps(p + stride), 1);
  v = _mm512_insertf32x4(v, _mm_loadu_ps(p + 2 * stride), 2);
  return _mm512_insertf32x4(v, _mm_loadu_ps(p + 3 * stride), 3);
#elif defined(__AVX2__) && LANES == 8
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(p)), _mm_loadu_ps(p + stride), 1);
#else
  vec v;
  for (int i = 0; i < W / 4; i++) memcpy((float*)&v + 4 * i, p + i * stride, 16);
  return v;
#endif
}

// columns[j][lane] = rows[lane * stride + j], for four values of j.
INLINE void load_columns(const float* rows, int64_t stride, vec* columns) {
  vec fours[4];
  for (int i = 0; i < 4; i++) fours[i] = load_fours(rows + i * stride, 4 * stride);
  transpose_fours(fours, columns);
}

INLINE void store_columns(const vec* columns, float* rows, int64_t stride) {
  vec fours[4];
  transpose_fours(columns, fours);
  for (int i = 0; i < 4; i++)
    for (int g = 0; g < W / 4; g++) memcpy(rows + (4 * g + i) * stride, (float*)&fours[i] + 4 * g, 16);
}
