"""The commands. Each has a module with a function of its name, which returns what `--json` prints."""
