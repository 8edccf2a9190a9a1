"""The commands that work on a published dataset."""
