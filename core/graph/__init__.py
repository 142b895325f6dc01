"""A model as Python objects, and the one reader and writer of its file format."""
