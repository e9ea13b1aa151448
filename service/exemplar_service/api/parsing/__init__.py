"""Parses job requests: `raw_requests` splits a JSON body, and `parsed_requests` builds jobs."""
