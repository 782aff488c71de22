"""Engines attached to `kvferry serve`."""
