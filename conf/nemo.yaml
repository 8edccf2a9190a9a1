# NeMo's AudioToMelSpectrogramPreprocessor in evaluation, which adds no dither. The same as --features nemo.
# Take the values from the `preprocessor` of your model's config.
type: nemo
sample_rate: 16000
window_size: 0.025            # seconds
window_stride: 0.01
window: hann                  # or hamming, blackman, bartlett
n_fft: 512
preemph: 0.97
features: 80                  # mel bins; the newer Parakeet and Canary models have 128
lowfreq: 0.0
highfreq: null                # the Nyquist frequency
mel_norm: slaney              # or none
mag_power: 2.0                # or 1
log: true
log_zero_guard_type: add      # or clamp
log_zero_guard_value: 5.9604644775390625e-08
normalize: per_feature        # over each cut; or none, as in the streaming models
