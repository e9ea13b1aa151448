"""The compute process: it keeps the kernels loaded, and may be killed at any time."""
