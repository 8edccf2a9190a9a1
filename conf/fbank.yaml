# Kaldi's log mel filterbank, with the defaults of Lhotse's KaldifeatFbank. The same as --features fbank.
type: fbank
frame_opts:
  sampling_rate: 16000        # audio at another rate is resampled
  frame_shift: 0.01           # seconds
  frame_length: 0.025
  dither: 0.0                 # on the scale of samples in [-1, 1]; seeded from the cut's id
  preemph_coeff: 0.97
  remove_dc_offset: true
  window_type: povey          # or hamming, hanning, sine, rectangular, blackman
  round_to_power_of_two: true
  blackman_coeff: 0.42
  snip_edges: false           # false mirrors the signal at its ends
mel_opts:
  num_bins: 80
  low_freq: 20.0
  high_freq: -400.0           # zero or less counts from the Nyquist frequency
  htk_mode: false
use_energy: false             # adds a column
energy_floor: 1.0e-10
raw_energy: true              # the energy before pre-emphasis and the window
htk_compat: false             # puts the energy last
use_log_fbank: true           # false needs --encoding float32
use_power: true               # false gives magnitudes
