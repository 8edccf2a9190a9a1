"""From audio sources to the samples that Lhotse would load."""
