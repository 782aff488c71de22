"""With no setting changed, no cache arrives wrong and none leaks."""
