"""Run models on the real interpreter."""
