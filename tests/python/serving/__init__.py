"""The proxy, Transformers, and the parts of the vLLM connector that need no vLLM."""
