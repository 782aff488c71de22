"""What the vLLM connector and the SGLang backend share. Nothing here imports an engine."""
