"""The report as plain data, and the forms in which it is written."""
