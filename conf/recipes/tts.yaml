# Any speech corpus, with all that a TTS or speech language model trains on. It needs the extras models and pitch.
#   melmill run libritts --split train.clean.100 -o data/tts --config tts
features: bigvgan
fields:
  codes: {type: "model:kyutai/mimi", codebooks: 8}
  f0: pitch
  energy: energy
  audio: {type: waveform, sampling_rate: 24000}
channels: mean
steps:
  - filter_duration: {min: 1.0, max: 30.0}
