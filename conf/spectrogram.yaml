# Kaldi's log power spectrogram, on the frames of fbank.yaml. The same as --features spectrogram.
# frame_opts, sample_scale, subtract_mean and the energy options are those of fbank.yaml.
type: spectrogram
use_energy: true              # the frame's log energy takes the place of the lowest bin
use_log: true                 # false, with use_energy false, is Lhotse's Spectrogram
use_power: true               # false gives magnitudes
log_bias: 0.0                 # 1.0e-15, with use_energy false, is Lhotse's LogSpectrogram
