// A decoder for the FLAC that speech corpora are made of: one channel of 16 bits (RFC 9639).
//
// Prediction is a chain from each sample to the next, which leaves a core mostly waiting. But frames
// are independent, so residuals of W frames are gathered in W rows and predicted together, a frame to
// a lane. Anything unusual or damaged makes it give up, and the caller asks libsndfile.
#pragma once

#include <algorithm>

#include "simd.h"

namespace flac {

constexpr int MAX_ORDER = 32;

INLINE uint64_t big_endian(const uint8_t* p) {
  uint64_t word;
  memcpy(&word, p, 8);
  return __builtin_bswap64(word);
}

// Reads are checked against `end` only now and then: the data are followed by PADDING readable bytes.
constexpr int PADDING = 1024;

struct Bits {
  const uint8_t* data;
  uint64_t at, end;

  uint64_t peek() const { return big_endian(data + (at >> 3)) << (at & 7); }  // at least 57 bits

  uint32_t take(int count) {
    uint32_t value = peek() >> 1 >> (63 - count);
    at += count;
    return value;
  }

  int32_t take_signed(int count) { return count ? int32_t(take(count) << (32 - count)) >> (32 - count) : 0; }

  uint32_t unary() {
    uint64_t start = at;
    while (!(peek() >> 8) && at < end) at += 56;
    at += __builtin_clzll(peek() | 1) + 1;
    return at - start - 1;
  }
};

struct Crc {
  uint16_t table[16][256];

  constexpr Crc() : table() {
    for (int byte = 0; byte < 256; byte++) {
      uint16_t crc = byte << 8;
      for (auto& row : table) {
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x8000 ? 0x8005 : 0);
        row[byte] = crc;
      }
    }
  }

  uint16_t operator()(const uint8_t* p, const uint8_t* end) const {
    uint32_t crc = 0;
    for (; end - p >= 16; p += 16) {
      uint32_t rest = 0;
      for (int i = 2; i < 16; i++) rest ^= table[15 - i][p[i]];
      crc = rest ^ table[15][p[0] ^ crc >> 8] ^ table[14][p[1] ^ (crc & 255)];
    }
    for (; p < end; p++) crc = (crc << 8 & 0xFFFF) ^ table[0][*p ^ crc >> 8];
    return crc;
  }
};
static constexpr Crc crc16;

// Rice codes, four to a load where they fit in it. They are left folded: 0, -1, 1, -2 as 0, 1, 2, 3.
static bool read_rice(Bits& source, int k, uint32_t* out, int count) {
  Bits bits = source;
  int i = 0;
  while (i < count && bits.at < bits.end) {
    if (i + 4 <= count) {
      uint64_t word = bits.peek() | 1, used = 0;
      for (int n = 0; n < 4; n++) {
#ifdef __LZCNT__
        uint64_t zeros = _lzcnt_u64(word);
#else
        uint64_t zeros = __builtin_clzll(word | 1);
#endif
        // The code's closing 1 is read along with its low bits, and stands in for one of the zeros.
        out[i + n] = (word >> ((63 - k - zeros) & 63)) + ((zeros - 1) << k);
        word = word << (k + 1) << (zeros & 63);
        used += zeros + k + 1;
      }
      if (used <= 57) {
        bits.at += used, i += 4;
        continue;
      }
    }
    uint32_t high = bits.unary();
    out[i++] = high << k | bits.take(k);
  }
  source.at = bits.at;
  return i == count;
}

static bool read_plain(Bits& bits, int width, uint32_t* out, int count) {
  if (bits.at + uint64_t(width) * count > bits.end) return false;
  for (int i = 0; i < count; i++) {
    int32_t value = bits.take_signed(width);
    out[i] = uint32_t(value) << 1 ^ value >> 31;
  }
  return true;
}

static bool read_residual(Bits& bits, int order, int size, uint32_t* out) {
  int method = bits.take(2), partitions = 1 << bits.take(4), each = size / partitions;
  if (method > 1 || each * partitions != size || each < order) return false;
  for (int at = order, stop = each; stop <= size; at = stop, stop += each) {
    int k = bits.take(4 + method);
    bool escaped = k == (16 << method) - 1;
    if (!(escaped ? read_plain(bits, bits.take(5), out + at, stop - at) : read_rice(bits, k, out + at, stop - at)))
      return false;
    if (bits.at > bits.end) return false;
  }
  return true;
}

struct Frame {
  int size, order, shift, wasted;
  int32_t coefficients[MAX_ORDER];
  int16_t* out;

  // Whether the prediction of 16-bit samples could overflow 32 bits.
  bool wide() const {
    int64_t gain = 0;
    for (int j = 0; j < order; j++) gain += std::abs(coefficients[j]);
    return gain >= 65536;
  }
};

// Returns the frame's size, or 0. Frames must come in order.
static int read_header(Bits& bits, uint64_t frame, uint64_t sample) {
  if (bits.take(15) != 0x7FFC) return 0;
  int by_sample = bits.take(1), size = bits.take(4), rate = bits.take(4), layout = bits.take(8);
  if (!size || (layout != 0 && layout != 8)) return 0;
  int bytes = __builtin_clzll(~bits.peek() | 1);
  if (bytes > 7) return 0;
  bits.at += bytes + 1;
  uint64_t number = bits.take(7 - bytes);
  for (int i = 1; i < bytes; i++) number = number << 6 | (bits.take(8) & 63);
  if (number != (by_sample ? sample : frame)) return 0;
  size = size == 1 ? 192 : size < 6 ? 144 << size : size < 8 ? bits.take(8 * (size - 5)) + 1 : 1 << size;
  bits.at += (rate == 12 ? 8 : rate > 12 ? 16 : 0) + 8;  // and a CRC-8, which the frame's CRC covers
  return size;
}

// Fills `row` with the first `order` samples and then the residuals, all folded.
static bool read_subframe(Bits& bits, Frame& f, uint32_t* row) {
  int kind = bits.take(7);
  f.wasted = bits.take(1) ? std::min(bits.unary(), 16u) + 1 : 0;
  f.order = f.shift = 0;
  std::fill_n(f.coefficients, MAX_ORDER, 0);
  int width = 16 - f.wasted;
  if (width < 1 || kind > 63) return false;
  if (kind == 1) return read_plain(bits, width, row, f.size);
  if (kind == 0) {
    if (!read_plain(bits, width, row, 1)) return false;
    std::fill_n(row, f.size, row[0]);
    return true;
  }
  if (kind < 8 || (kind > 12 && kind < 32)) return false;
  f.order = kind < 32 ? kind - 8 : kind - 31;
  if (f.order > f.size || !read_plain(bits, width, row, f.order)) return false;
  if (kind < 32) {
    static constexpr int32_t fixed[5][4] = {{}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    std::copy_n(fixed[f.order], 4, f.coefficients);
  } else {
    int precision = bits.take(4) + 1;
    f.shift = bits.take_signed(5);
    if (precision == 16 || f.shift < 0) return false;
    for (int j = 0; j < f.order; j++) f.coefficients[j] = bits.take_signed(precision);
  }
  return read_residual(bits, f.order, f.size, row);
}

static void predict_one(const Frame& f, uint32_t* row) {
  for (int i = 0; i < f.size; i++) {
    int64_t sum = 0;
    for (int j = f.order - 1; i >= f.order && j >= 0; j--) sum += int64_t(f.coefficients[j]) * int32_t(row[i - 1 - j]);
    row[i] = (row[i] >> 1 ^ -(row[i] & 1)) + uint32_t(sum >> f.shift);
  }
}

template <int ORDER> static void predict_lanes(const Frame* frames, int count, uint32_t* rows, int stride, int size) {
  constexpr int RUN = 64;
  uvec coefficients[ORDER] = {}, x[ORDER + RUN] = {};
  ivec shift{}, order{};
  for (int l = 0; l < count; l++) {
    for (int j = 0; j < ORDER; j++) coefficients[j][l] = frames[l].coefficients[j];
    shift[l] = frames[l].shift, order[l] = frames[l].order;
  }
  for (int at = 0; at < size; at += RUN) {
    for (int i = 0; i < RUN; i += 4) {
      vec four[4];
      load_columns(reinterpret_cast<float*>(rows + at + i), stride, four);
      for (int n = 0; n < 4; n++) {
        uvec *now = x + ORDER + i + n, folded = (uvec)four[n], sum{};
        for (int j = ORDER - 1; j >= 0; j--) sum += coefficients[j] * now[-1 - j];
        ivec prediction = (ivec)sum >> shift;
        if (at == 0) prediction &= order <= i + n;
        *now = (folded >> 1 ^ -(folded & 1)) + (uvec)prediction;
        four[n] = (vec)*now;
      }
      store_columns(four, reinterpret_cast<float*>(rows + at + i), stride);
    }
    std::copy_n(x + RUN, ORDER, x);
  }
}

// Returns false if a sample does not fit 16 bits.
static bool emit(const Frame& f, const uint32_t* row) {
  uint32_t excess = 0;
  int16_t* out = f.out;
  for (int i = 0, size = f.size, wasted = f.wasted; i < size; i++) {
    out[i] = row[i] << wasted;
    excess |= (row[i] << wasted) + 32768;
  }
  return excess < 65536;
}

static bool flush(const Frame* frames, int count, uint32_t* rows, int stride) {
  int order = 0, size = 0;
  for (int l = 0; l < count; l++) order = std::max(order, frames[l].order), size = std::max(size, frames[l].size);
  (order <= 8 ? predict_lanes<8> : order <= 12 ? predict_lanes<12> : predict_lanes<32>)(frames, count, rows, stride, size);
  for (int l = 0; l < count; l++)
    if (!emit(frames[l], rows + l * stride)) return false;
  return true;
}

}  // namespace flac

// 0 for a whole frame, which ends in its own CRC.
EXPORT int melmill_flac_crc(const uint8_t* data, int64_t size) { return flac::crc16(data, data + size); }

// Decodes the frames in `data` to exactly `samples` samples, or returns 0. PADDING zeros must follow.
EXPORT int melmill_flac(const uint8_t* data, int64_t size, int max_frame, int16_t* out, int64_t samples) {
  using namespace flac;
  const int stride = (max_frame + 63) / 64 * 64 + 16;  // not a power of two, which would crowd the cache
  Buffer<uint32_t> rows = allocate<uint32_t>(W * stride);
  if (!rows) return 0;
  Bits bits{data, 0, uint64_t(size) * 8};
  Frame frames[W];
  int waiting = 0;
  for (int64_t done = 0, number = 0; done < samples; number++) {
    Frame& f = frames[waiting];
    uint32_t* row = &rows[waiting * stride];
    const uint8_t* start = data + bits.at / 8;
    f.size = read_header(bits, number, done);
    if (!f.size || f.size > max_frame || f.size > samples - done || !read_subframe(bits, f, row)) return 0;
    bits.at = (bits.at + 7) / 8 * 8 + 16;
    if (bits.at > bits.end || crc16(start, data + bits.at / 8)) return 0;
    f.out = out + done;
    done += f.size;
    if (f.wide()) {
      predict_one(f, row);
      if (!emit(f, row)) return 0;
    } else if (++waiting == W) {
      if (!flush(frames, W, rows.get(), stride)) return 0;
      waiting = 0;
    }
  }
  return bits.at == bits.end && flush(frames, waiting, rows.get(), stride);
}
