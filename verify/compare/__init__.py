"""Run two models on the same samples and measure how they differ."""
