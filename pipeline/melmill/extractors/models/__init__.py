"""`model:NAME`: codec tokens, hidden states, units and vectors from a transformers model."""
