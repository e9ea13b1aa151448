"""The worker's main process: it claims jobs, renews leases and monitors compute processes."""

import os

# RQ reads this variable when it is imported. It may be set for another application, while
# `redis_store/lua/rq.lua` always writes the keys with RQ's default prefix.
os.environ.pop("RQ_KEY_PREFIX", None)
