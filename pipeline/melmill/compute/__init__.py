"""The third stage. Pools of workers decode the audio of the missing rows, and write shards."""
