"""Options, feature definitions and the YAML files that hold them."""
