# Long Opus recordings, with many supervisions in each.
#   melmill run data/manifests/gigaspeech_*_XL.jsonl.gz -o data/fbank/XL --config gigaspeech
features: fbank
steps:
  - trim_to_supervisions:
      keep_overlapping: false
  - filter_duration: {min: 1.0, max: 20.0}
  - perturb_speed: [0.9, 1.1]
max_rejects: 0.01%            # a corpus from the web has a few broken files
