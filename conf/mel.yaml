# A plain log-mel of magnitudes, on Whisper's scale, with frames not centred. The same as --features mel.
type: mel
sampling_rate: 16000
fft_size: 1024
fft_step: 256
num_bins: 80                  # Slaney's filters, from low_freq to high_freq
low_freq: 0.0
high_freq: 0.0                # zero or less counts from the Nyquist frequency
filters: []                   # or your own: one row of 1 + fft_size // 2 weights for each bin
