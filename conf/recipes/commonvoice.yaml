# MP3 clips at 32 or 48 kHz, one sentence each.
#   melmill run data/manifests/cv-en_*_train.jsonl.gz -o data/fbank/cv-en --config commonvoice
features: fbank
steps:
  - resample: 16000
  - trim_to_supervisions
  - filter_duration: {min: 1.0, max: 20.0}
  # As in icefall, only capital letters stay. The text of any other language is left as it is.
  - text: {languages: [en], replace: ['-+=> ', '[^A-Za-z\s]=>']}
  - text: {languages: [fr, pl], replace: ['-+=> ', "’=>'", "[^\\w' ]|[\\d_]=>"]}
  - text: {languages: [en, fr, pl], case: upper}
max_rejects: 0.01%
