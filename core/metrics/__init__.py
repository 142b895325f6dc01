"""Compare two models' outputs: the error, and the metrics of each task."""
