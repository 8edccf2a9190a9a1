# Vocos's MelSpectrogramFeatures: torchaudio's HTK filters, with a floor of 1e-7. The same as --features vocos.
type: vocos
sample_rate: 24000
n_fft: 1024
hop_length: 256
n_mels: 100
padding: center               # or same, which gives one frame for each hop
