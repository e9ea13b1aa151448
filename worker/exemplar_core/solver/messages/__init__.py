"""Affinity Propagation itself: the messages, and the exact pruning that makes them fast."""
