# Whisper's log-mel, for every model up to large-v2. The same as --features whisper.
type: whisper
num_bins: 80
pad_to_30s: false             # true pads shorter cuts with silence, to the 3,000 frames that the encoder takes
