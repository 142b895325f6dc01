"""Compare two models, name the cause of their differences, and judge them against gates."""
