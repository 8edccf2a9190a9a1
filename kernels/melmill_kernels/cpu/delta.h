// Reads and writes the values of one Parquet page in DELTA_BINARY_PACKED.
#pragma once

#include <algorithm>

#include "simd.h"

#if defined(__AVX2__) && LANES >= 8
INLINE uvec lanes_of(uvec values, uvec which) {
#if LANES == 16
  return (uvec)_mm512_maskz_permutexvar_epi32(0xFFFF, (__m512i)which, (__m512i)values);
#else
  return (uvec)_mm256_permutevar8x32_epi32((__m256i)values, (__m256i)which);
#endif
}

// Unpacks `count` deltas, which is a multiple of W, and adds them up from `value`. Returns the last sum.
template <class T>
INLINE uint32_t add_up(const uint8_t* data, uint32_t width, uint32_t least, uint32_t value, T* out, int64_t count) {
  typedef T narrow __attribute__((vector_size(sizeof(T) * W)));
  uvec lane, before = value + uvec{};
  for (int l = 0; l < W; l++) lane[l] = l;
  const uvec word = lane * width >> 5, bit = lane * width & 31;
  const uint32_t mask = (uint64_t(1) << width) - 1;
  for (int64_t i = 0; i < count; i += W, data += W / 8 * width) {
    uvec words;
    memcpy(&words, data, sizeof words);
    uvec sums = ((lanes_of(words, word) >> bit | lanes_of(words, word + 1) << 1 << (31 - bit)) & mask) + least;
    for (uint32_t reach = 1; reach < W; reach *= 2) sums += lanes_of(sums, lane - reach) & (uvec)(lane >= reach);
    narrow values = __builtin_convertvector(before + sums, narrow);
    memcpy(out + i, &values, sizeof values);
    before += lanes_of(sums, W - 1 + uvec{});
  }
  return before[0];
}
#endif

// `data` must be followed by 64 readable bytes. Returns 0 unless it holds exactly `count` values.
template <class T> static int undelta(const uint8_t* data, int64_t size, T* out, int64_t count) {
  const uint8_t* end = data + size;
  auto varint = [&] {
    uint64_t value = 0;
    for (int shift = 0; data < end && shift < 64; shift += 7) {
      value |= uint64_t(*data & 127) << shift;
      if (*data++ < 128) break;
    }
    return value;
  };
  auto zigzag = [&] {
    uint64_t value = varint();
    return uint32_t(value >> 1) ^ -uint32_t(value & 1);
  };
  uint64_t block = varint(), minis = varint();
  if (count < 1 || varint() != (uint64_t)count || !minis || block > 1 << 20 || block < minis) return 0;
  const int64_t per_mini = block / minis;
  uint32_t value = zigzag();
  const T* stop = out + count;
  *out++ = value;
  while (out < stop) {
    uint32_t least = zigzag();
    if (end - data < (int64_t)minis) return 0;
    const uint8_t* widths = data;
    data += minis;
    for (uint64_t m = 0; m < minis && out < stop; m++) {
      const int64_t width = widths[m], take = std::min<int64_t>(per_mini, stop - out);
      if (width > 32 || end - data < (per_mini * width + 7) / 8) return 0;
      const uint64_t mask = (uint64_t(1) << width) - 1;
      int64_t i = 0;
#if defined(__AVX2__) && LANES >= 8
      value = add_up(data, width, least, value, out, i = take / W * W);
#endif
      for (int64_t bit = i * width; i < take; i++, bit += width) {
        uint64_t word;
        memcpy(&word, data + (bit >> 3), 8);
        out[i] = value += least + (word >> (bit & 7) & mask);
      }
      out += take;
      data += per_mini * width / 8;
    }
  }
  return data == end;
}

static inline uint8_t* put_varint(uint8_t* out, uint64_t value) {
  for (; value >= 128; value >>= 7) *out++ = value | 128;
  *out++ = value;
  return out;
}

static inline uint8_t* put_zigzag(uint8_t* out, int32_t value) {
  return put_varint(out, uint32_t(value) << 1 ^ uint32_t(value >> 31));
}

// Writes 32 values of `width` bits, which is at most 28, and up to 16 bytes of no meaning after them.
static inline void pack(const int32_t* values, int width, uint8_t* out) {
  if (width <= 8) {
    uint8_t bytes[32];
    for (int i = 0; i < 32; i++) bytes[i] = values[i];
    for (int i = 0; i < 4; i++) {  // eight at once: close the gaps in pairs, then fours, then eights
      uint64_t x;
      memcpy(&x, bytes + 8 * i, 8);
      x = (x & 0x00FF00FF00FF00FF) | (x & 0xFF00FF00FF00FF00) >> (8 - width);
      x = (x & 0x0000FFFF0000FFFF) | (x & 0xFFFF0000FFFF0000) >> (16 - 2 * width);
      x = (x & 0x00000000FFFFFFFF) | (x & 0xFFFFFFFF00000000) >> (32 - 4 * width);
      memcpy(out + i * width, &x, 8);
    }
    return;
  }
  uint64_t pending = 0;
  for (int i = 0, bits = 0; i < 32; i += 2) {
    pending |= (values[i] | uint64_t(values[i + 1]) << width) << bits;
    memcpy(out, &pending, 8);
    bits += 2 * width;
    out += bits >> 3, pending >>= bits & ~7, bits &= 7;
  }
}

// In blocks of 128 with 4 miniblocks, as Arrow writes them. `out` needs 4 bytes per value, and 256 more.
// The values must lie from -2^26 to below 2^26.
template <class T> static int64_t delta(const T* values, int64_t count, uint8_t* out) {
  const uint8_t* start = out;
  out = put_zigzag(put_varint(put_varint(put_varint(out, 128), 4), count), values[0]);
  for (int64_t at = 1; at < count; at += 128) {
    const int size = std::min<int64_t>(128, count - at);
    alignas(64) int32_t deltas[128];
    int32_t least = INT32_MAX;
    for (int i = 0; i < size; i++) least = std::min(least, deltas[i] = values[at + i] - values[at + i - 1]);
    std::fill(deltas + size, deltas + 128, least);
    uint8_t* widths = put_zigzag(out, least);
    out = widths + 4;
    for (int m = 0; m < 4; m++) {
      int32_t *mini = deltas + 32 * m, any = 0;
#pragma GCC unroll 1
      for (int i = 0; i < 32; i++) any |= mini[i] -= least;
      const int width = widths[m] = any ? 32 - __builtin_clz(any) : 0;
      pack(mini, width, out);
      out += 4 * width;
    }
  }
  return out - start;
}

EXPORT int melmill_undelta(const uint8_t* data, int64_t size, void* out, int64_t count, int is_int16) {
  return is_int16 ? undelta(data, size, (int16_t*)out, count) : undelta(data, size, (int32_t*)out, count);
}

EXPORT int64_t melmill_delta(const void* values, int64_t count, uint8_t* out, int is_int16) {
  return is_int16 ? delta((const int16_t*)values, count, out) : delta((const int32_t*)values, count, out);
}
