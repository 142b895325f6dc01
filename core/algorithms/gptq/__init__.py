"""GPTQ weight rounding."""
