"""`compare`: make each form of a model, and weigh size, accuracy and latency."""
