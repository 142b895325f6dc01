"""Errors, notes, files, options and intervals: what every other package needs."""
