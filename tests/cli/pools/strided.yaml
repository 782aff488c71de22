# Key and value share a padded page. Strides are in elements.
model: my-model@v1
layers: 2
heads: 4
dim: 8
page_size: 16
dtype: float16
parts:
  key:
    strides: [2048, 32, 8, 1]
    offset: 0
  value:
    strides: [2048, 32, 8, 1]
    offset: 1024
