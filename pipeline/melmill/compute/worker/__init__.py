"""What a worker does with one unit. These are plain functions and classes, which run without Ray."""
