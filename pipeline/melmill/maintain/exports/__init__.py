"""The formats that `melmill export` writes."""
