"""Fit the arrays that were read to the inputs of a model: by name, shape, scale and type."""
