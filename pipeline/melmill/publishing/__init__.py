"""Writes the files that make stored rows a dataset. Tasks make their parts, and one task joins them."""
