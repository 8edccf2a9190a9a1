# Long Opus recordings, with many supervisions in each. The text is cleaned as in icefall's recipe.
#   melmill run data/manifests/gigaspeech_*_XL.jsonl.gz -o data/fbank/XL --config gigaspeech
features: fbank
steps:
  - trim_to_supervisions:
      keep_overlapping: false
  - filter: text not matches "<(MUSIC|NOISE|OTHER|SIL)>"
  - text: {replace: ['<(COMMA|EXCLAMATIONPOINT|PERIOD|QUESTIONMARK)>=>', '\s{2,}=> ']}
max_rejects: 0.01%            # a corpus from the web has a few broken files
