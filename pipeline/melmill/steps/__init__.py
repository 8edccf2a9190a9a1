"""The steps of a recipe. To add one, write its file, and declare its flag in config/options.py."""
