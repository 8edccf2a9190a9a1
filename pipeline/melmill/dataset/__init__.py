"""The files of a dataset, as docs/format.md describes them."""
