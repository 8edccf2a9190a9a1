# WebDataset shards of MP3 at 24 kHz, each with a JSON of text, speaker, language and dnsmos. For F5-TTS.
#   melmill run 'Emilia/EN/EN-B{000000..001139}.tar' -o data/mel/emilia-en --config emilia
features: f5-tts
steps:
  - filter_duration: {min: 3.0, max: 30.0}
  - text: {unicode: NFKC, replace: ['^\s+|\s+$=>']}
  - filter: [dnsmos >= 3.0, chars_per_second >= 3 and chars_per_second <= 30]
  - filter_audio: clipping < 0.01
  - drop_duplicates
max_rejects: 0.01%
