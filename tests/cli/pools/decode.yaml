# The same model in a memory order of its own, quantized.
model: qwen3-32b
order: [page, layer, slot, part, head, dim]
tp: 2
pp: 2
page_size: 64
dtype: float8_e4m3
scale: 0.5
