# librosa.feature.melspectrogram, with its defaults. The same as --features melspectrogram.
type: melspectrogram
sampling_rate: 22050
n_fft: 2048
hop_length: 512
win_length: null              # n_fft
window: hann                  # or hamming, blackman, bartlett, boxcar
center: true
pad_mode: constant            # or reflect, symmetric
normalized: false             # true divides by the window's norm, as torchaudio can
power: 2.0                    # or 1, for magnitudes
n_mels: 128
fmin: 0.0
fmax: null                    # the Nyquist frequency
mel_scale: slaney             # or htk
norm: slaney                  # or none
exact_frequencies: true       # false as in torchaudio, which differs for an odd n_fft or rate
log: none                     # db is power_to_db or amplitude_to_db; or ln, log10
amin: null                    # the floor before the log: 1e-10, or 1e-5 for magnitudes in decibels
top_db: 80.0                  # with db, values stay within this of the cut's maximum; or null
ref: one                      # with db, max makes the cut's maximum 0
lhotse_frames: false          # true drops a last frame that Lhotse does not count
