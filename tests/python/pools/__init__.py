"""Any pool to any pool: layouts, types and shards."""
