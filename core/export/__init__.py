"""`export`: a model as C source for firmware, with a self-test."""
