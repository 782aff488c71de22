"""As much of Kubernetes as runs without a container engine."""
