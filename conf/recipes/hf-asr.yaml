# A Hugging Face ASR dataset in Parquet, to fine-tune Whisper on.
#   melmill run my-dataset --split train -o data/whisper/train --config hf-asr --drop-overlap data/whisper/test
features: whisper
steps:
  - filter_duration: {max: 30.0}
  - text: {unicode: NFC}
  - filter: words >= 1
  - drop_duplicates
  - shuffle: 0
