"""Requests saved to files."""
