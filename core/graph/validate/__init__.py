"""Refuse a damaged model before the interpreter, or any of fqtool's passes, can trip over it."""
