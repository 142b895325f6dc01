"""The layer-by-layer loop that GPTQ and bias correction share."""
