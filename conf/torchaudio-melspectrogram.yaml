# torchaudio's MelSpectrogram with its defaults; log=db adds AmplitudeToDB.
# melspectrogram.yaml has the other options.
type: melspectrogram
sampling_rate: 16000
n_fft: 400
hop_length: 200               # torchaudio takes half of the window, unless it is told
pad_mode: reflect
mel_scale: htk
norm: none
exact_frequencies: false
amin: 1.0e-10
top_db: null
