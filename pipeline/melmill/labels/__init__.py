"""The steps that label cuts with a model. Each file has a step, and the extractor that computes its label."""
