"""From manifests to units of work: which cuts there are, and which of them are not stored yet."""
