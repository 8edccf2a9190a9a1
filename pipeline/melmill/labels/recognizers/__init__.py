"""Speech recognizers from transformers: their definition, and a computer for each family."""
