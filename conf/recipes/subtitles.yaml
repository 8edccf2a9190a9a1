# Videos or recordings with subtitles, as clips of whole sentences by one speaker. It needs the extra `labels`.
#   melmill run videos/ -o data/videos --config subtitles
# The model is for English. For another language, name one of its own with --set segment_text.model=NAME.
features: fbank
steps:
  - diarize
  - segment_text: {model: facebook/wav2vec2-base-960h, min: 1, max: 20}
