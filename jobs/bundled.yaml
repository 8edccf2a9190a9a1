# For a cluster whose nodes have only melmill's dependencies. From the repository's root:
#   jobs/bundle
#   ray job submit --runtime-env jobs/bundled.yaml -- python -m melmill run /data/cuts.jsonl.gz -o /data/fbank
working_dir: build/bundle
env_vars:
  PYTHONUNBUFFERED: "1"
