"""The ways in which applications read outputs. docs/tasks.md has their metrics and default gates."""
