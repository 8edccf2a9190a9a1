"""The parts of `segment_text`, which finds a text in a long recording."""
