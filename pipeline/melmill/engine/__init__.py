"""Runs functions over partitions, and pools over units, on this machine or on Ray. It knows nothing
of speech.
"""
