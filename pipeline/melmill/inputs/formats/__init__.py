"""The input formats. To add one, write its file, and list it here."""

from melmill.inputs.base import Format
from melmill.inputs.formats import (
    audio_files,
    cut_manifests,
    kaldi,
    nemo,
    parquet,
    recordings,
    shar,
    tables,
    webdataset,
)

# The first that knows an input reads it.
TABLE: list[Format] = [
    kaldi.FORMAT,
    shar.FORMAT,
    audio_files.FOLDERS,
    audio_files.FILES,
    audio_files.TIMED,
    nemo.FORMAT,
    recordings.FORMAT,
    tables.FORMAT,
    cut_manifests.FORMAT,
    webdataset.FORMAT,
    parquet.FORMAT,
]
