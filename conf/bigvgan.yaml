# BigVGAN's mel, from its bigvgan_v2_24khz_100band_256x.json. The same as --features bigvgan.
type: bigvgan
sampling_rate: 24000
n_fft: 1024
hop_size: 256
win_size: 1024
num_mels: 100
fmin: 0.0
fmax: null                    # the Nyquist frequency
normalize_peak: false         # true scales each cut to a peak of 0.95, as BigVGAN does for training
