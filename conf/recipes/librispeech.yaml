# One file per utterance, with two speed copies. For the dev and test sets, leave out the config.
#   melmill run data/manifests/librispeech_*_train-*.jsonl.gz -o data/fbank/train --config librispeech
features: fbank
steps:
  - perturb_speed: [0.9, 1.1]
