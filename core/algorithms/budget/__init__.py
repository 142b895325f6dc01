"""Find the cheapest model that meets a budget."""
