# Noise, music and speech to mix in during training: windows of 10 seconds, without the short ends.
#   melmill run data/manifests/musan_recordings_*.jsonl.gz -o data/fbank/musan --config musan
features: fbank
steps:
  - cut_into_windows: {duration: 10.0}
  - filter: duration > 5
