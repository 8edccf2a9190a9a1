# Whisper large-v3 and turbo, with 128 bins.
type: whisper
num_bins: 128
pad_to_30s: false
