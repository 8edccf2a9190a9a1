"""The input formats. To add one, write its file, and list it here."""

from melmill.inputs import audio_files, cut_manifests, kaldi, recordings, shar
from melmill.inputs.base import Format

# The first that knows an input reads it.
TABLE: list[Format] = [
    kaldi.FORMAT,
    shar.FORMAT,
    audio_files.FOLDERS,
    audio_files.FILES,
    recordings.FORMAT,
    cut_manifests.FORMAT,
]
