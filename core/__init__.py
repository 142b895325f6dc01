"""Models, the runtime, samples, kernels and quantization. Nothing here prints."""
