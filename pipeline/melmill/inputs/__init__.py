"""Reads corpora. formats/ has one file for each format, and the other modules are what those share."""
