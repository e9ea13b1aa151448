"""Message passing, local search and the bound, all on one `Problem`."""
