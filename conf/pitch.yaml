# WORLD's F0 by DIO and StoneMask. The same as --field f0=pitch.
# sampling_rate, hop_length and the number of frames follow the main features, unless you set them.
type: pitch
f0_floor: 71.0
f0_ceil: 800.0
