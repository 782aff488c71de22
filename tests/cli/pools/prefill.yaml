# A preset model in a preset layout.
model: qwen3-32b
layout: flashinfer-hnd
tp: 4
page_size: 16
dtype: bfloat16
