"""Measure the float model on samples."""
