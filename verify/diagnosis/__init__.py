"""Say where the error starts, why, and what to do about it."""
