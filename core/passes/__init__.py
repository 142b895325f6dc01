"""Float-to-float graph rewrites."""
