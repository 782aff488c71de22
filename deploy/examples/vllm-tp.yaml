# Add this to vllm.yaml for prefill on 4 GPUs and decode on 2. vLLM starts one agent for each GPU.
prefill:
  args: [--tensor-parallel-size=4]
  gpu: {count: 4}

decode:
  args: [--tensor-parallel-size=2]
  gpu: {count: 2}
