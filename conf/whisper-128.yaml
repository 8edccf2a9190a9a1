# Whisper's log-mel, for large-v3 and turbo.
type: whisper
num_bins: 128
pad_to_30s: false
