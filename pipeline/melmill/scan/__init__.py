"""The first stage. It reads the inputs and applies the steps, which gives a table with one row per cut."""
