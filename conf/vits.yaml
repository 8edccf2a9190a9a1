# VITS's mel, from its ljs_base.json. The same as --features vits.
# It adds 1e-6 to the power before the root, where HiFi-GAN adds 1e-9.
type: vits
sampling_rate: 22050
filter_length: 1024
hop_length: 256
win_length: 1024
n_mel_channels: 80
mel_fmin: 0.0
mel_fmax: null                # the Nyquist frequency
linear: false                 # true gives the 513 magnitudes that its posterior encoder takes, as float32
