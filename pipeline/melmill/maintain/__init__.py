"""The commands that look after a published dataset: `status`, `verify`, `compact`, `export` and `report`."""
