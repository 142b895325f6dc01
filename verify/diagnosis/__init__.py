"""Say where the damage starts, why, and what to do about it."""
