# For a cluster whose nodes have melmill installed. From the repository's root:
#   ray job submit --runtime-env jobs/installed.yaml -- python -m melmill run /data/cuts.jsonl.gz -o /data/fbank
# The job starts in a copy of conf/, so `--config recipes/librispeech.yaml` works.
working_dir: conf
env_vars:
  PYTHONUNBUFFERED: "1"
