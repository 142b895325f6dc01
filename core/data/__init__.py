"""Read samples and labels in the forms in which people keep them."""
