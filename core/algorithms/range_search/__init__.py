"""MSE and percentile search for activation ranges."""
