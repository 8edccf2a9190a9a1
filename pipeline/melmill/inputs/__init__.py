"""Every kind of input, as chunks of cuts in Lhotse's JSON."""
