# Calls with a speaker on each channel, for a full-duplex model such as Moshi. It needs the extra `labels`.
#   melmill run calls/ -o data/calls --config dialogue
# Each cut has Mimi's tokens, the waveform and the timed words of both channels.
features: none
channels: keep
fields:
  codes: {type: "model:kyutai/mimi", codebooks: 8}
  audio: waveform
steps:
  - segment: {min: 5, max: 30, max_pause: 3}
  - transcribe: openai/whisper-small
  - filter: repetition < 0.3
  - align: facebook/wav2vec2-base-960h
