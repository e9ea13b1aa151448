"""Jobs, datasets and batches in Redis.

Each state change is an atomic operation in `lua/`, called through `api_store`, `worker_store` or
`webhook_store`. `payloads` reads and writes the records' data, `reaper` handles expired leases and
records, and `garbage_collection` removes deleted data from disk.
"""
