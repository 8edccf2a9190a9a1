# Kaldi's log mel filterbank, with the defaults of Lhotse's KaldifeatFbank. The same as --features fbank.
type: fbank
frame_opts:
  sampling_rate: 16000        # audio at another rate is resampled
  frame_shift: 0.01           # seconds
  frame_length: 0.025
  dither: 0.0                 # added after sample_scale; seeded from the cut's id
  preemph_coeff: 0.97
  remove_dc_offset: true
  window_type: povey          # or hamming, hanning, sine, rectangular, blackman, periodic_blackman
  round_to_power_of_two: true
  blackman_coeff: 0.42
  snip_edges: false           # false mirrors the signal at its ends
  center_as_kaldi: false      # with an even length and an odd shift, Kaldi's frames start a sample earlier
mel_opts:
  num_bins: 80
  low_freq: 20.0
  high_freq: -400.0           # zero or less counts from the Nyquist frequency
  htk_mode: false
  vtln_warp: 1.0              # between vtln_low and vtln_high
  lhotse_scale: false         # true is Lhotse's torchaudio_compatible_mel_scale: false
  norm_filters: false         # true makes each filter sum to 1
sample_scale: 1.0             # 32768 is the 16-bit scale of Kaldi, WeNet, FunASR and speaker models
subtract_mean: false          # of each column, over the cut
use_energy: false             # adds a column
energy_floor: 1.0e-10
energy_epsilon: 1.1920928955078125e-07    # the floor under energy_floor
raw_energy: true              # the energy before pre-emphasis and the window
htk_compat: false             # puts the energy last
use_log_fbank: true           # false is stored as float32
use_power: true               # false gives magnitudes
