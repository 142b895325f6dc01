"""The report as plain data, and the formats in which it is written."""
