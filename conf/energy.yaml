# The norm of each STFT frame. The same as --field energy=energy.
# sampling_rate, hop_length, n_fft and win_length follow the main features, unless you set them.
type: energy
