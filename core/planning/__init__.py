"""Decide the type, scale and zero point of every tensor. Nothing here changes a graph."""
