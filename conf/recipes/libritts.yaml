# LibriTTS at 24 kHz, in Hugging Face's Parquet files. For a model that speaks through BigVGAN.
#   melmill run libritts --split train.clean.100 -o data/mel/libritts --config libritts
features: bigvgan
text_column: text_normalized
steps:
  - filter_duration: {min: 1.0, max: 20.0}
  - filter_audio: [silence < 0.7, clipping < 0.001]
