"""The package, the examples and ./dev."""
