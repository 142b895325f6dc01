"""Post-training quantization algorithms, and the efforts that list them."""
