"""The last stage. It sorts the shards, and writes the index and the other files that readers open."""
