"""The parts of `diarize`: the models that hear voices in windows, and the joining of voices into speakers."""
