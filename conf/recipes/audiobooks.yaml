# Recordings with the text that is read in them, as clips of whole sentences. It needs the extra `models`.
#   melmill run books/ -o data/books --config audiobooks
# The model is for English. For another language, name one of its own with --set segment_text.model=NAME.
features: fbank
steps:
  - segment_text: {model: facebook/wav2vec2-base-960h, min: 2, max: 30}
