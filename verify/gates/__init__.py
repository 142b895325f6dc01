"""Pass or fail: hold the measurements to limits, and to a baseline."""
