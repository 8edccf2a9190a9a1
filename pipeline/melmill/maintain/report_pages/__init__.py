"""Self-contained HTML pages about a dataset. They hold no script."""
