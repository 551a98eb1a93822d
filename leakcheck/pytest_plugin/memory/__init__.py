"""The memory of a whole suite: its account, its ceiling, and the report that outlives a kill."""
