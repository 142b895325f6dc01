"""What each operator and each runtime can do with quantized types, as data."""
