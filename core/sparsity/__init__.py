"""Store pruned weights in the runtime's sparse formats."""
