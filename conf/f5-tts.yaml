# F5-TTS's MelSpec: Vocos's mel, with a floor of 1e-5. The same as --features f5-tts.
type: f5-tts
target_sample_rate: 24000
n_fft: 1024
hop_length: 256
win_length: 1024
n_mel_channels: 100
mel_spec_type: vocos          # or bigvgan
