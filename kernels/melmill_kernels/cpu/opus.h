// Hands the packets of some Ogg pages to libopus, one after another. The decoding is all libopus's.
#pragma once

#include "simd.h"

using OpusDecodeFloat = int (*)(void* decoder, const uint8_t* packet, int32_t size, float* out, int room, int fec);

// `lacing` is the pages' segment tables, and `bodies` their contents: a packet ends at a segment below 255 bytes.
// Returns the samples of each channel, or -1 at a packet that cannot be decoded.
EXPORT int64_t melmill_opus_packets(OpusDecodeFloat decode, void* decoder, const uint8_t* lacing, int64_t segments,
                                    const uint8_t* bodies, int channels, float* out, int64_t room) {
  int64_t done = 0;
  int32_t size = 0;
  for (int64_t i = 0; i < segments; i++) {
    size += lacing[i];
    if (lacing[i] == 255) continue;
    int64_t left = room - done;
    int samples = size ? decode(decoder, bodies, size, out + done * channels, left < 5760 ? left : 5760, 0) : -1;
    if (samples < 0) return -1;
    done += samples, bodies += size, size = 0;
  }
  return done;
}
