"""The work on one unit, as plain functions that run without Ray."""
