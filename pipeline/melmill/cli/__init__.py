"""The `melmill` command. It parses the arguments, calls one function, and prints the result."""

from melmill.cli.command import main

__all__ = ["main"]
