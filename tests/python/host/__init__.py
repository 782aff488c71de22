"""An agent is a guest in its engine's process."""
