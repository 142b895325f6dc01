"""Rewrite a float graph as a plan says."""
