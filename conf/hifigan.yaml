# HiFi-GAN's mel, from its config_v1.json. Matcha-TTS and Grad-TTS use it too. The same as --features hifigan.
type: hifigan
sampling_rate: 22050
n_fft: 1024
hop_size: 256
win_size: 1024
num_mels: 80
fmin: 0.0
fmax: 8000.0                  # null is the Nyquist frequency
normalize_peak: false         # true scales each cut to a peak of 0.95, as HiFi-GAN does for training
