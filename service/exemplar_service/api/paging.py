"""Pagination parameters of the list routes."""

from typing import Annotated

from fastapi import Query

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000

Cursor = Annotated[
    str | None,
    Query(pattern="^[0-9]{1,16}$", description="The `next_cursor` of the page before."),
]
