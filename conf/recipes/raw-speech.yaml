# Long recordings without transcripts, as clips of one speaker each in a training set for F5-TTS.
# It needs the extra `labels`.
#   melmill run podcasts/ -o data/podcasts --config raw-speech
# The model of `align` is for English. For another language, name one of its own with --set align.model=NAME.
features: f5-tts
channels: mean
steps:
  - diarize
  - segment: {min: 3, max: 30}
  - score: dnsmos
  - filter: dnsmos >= 3
  - transcribe: openai/whisper-small
  - filter: [words >= 1, repetition < 0.3]
  - align: facebook/wav2vec2-base-960h
