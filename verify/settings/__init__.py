"""The settings in fqtool.toml or pyproject.toml."""
