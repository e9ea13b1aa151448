"""Webhook delivery, which runs in a background thread of each API process."""
