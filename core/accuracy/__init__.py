"""Techniques that make a plan more accurate without changing its operators or its size."""
