// Reads the values of one Parquet page in DELTA_BINARY_PACKED, so that a read needs no footer.
#pragma once

#include <algorithm>

#include "simd.h"

// `data` must be followed by 8 readable bytes. Returns 0 unless it holds exactly `count` values.
EXPORT int melmill_undelta(const uint8_t* data, int64_t size, int16_t* out, int64_t count) {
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
  const int16_t* stop = out + count;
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
#pragma GCC unroll 4
      for (int64_t i = 0, bit = 0; i < take; i++, bit += width) {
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
