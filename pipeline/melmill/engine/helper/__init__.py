"""A Python process that works for this one, and that can be watched and killed without harm to it."""
