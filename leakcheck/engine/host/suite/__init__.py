"""The memory of a whole test suite: its levels, its recorded heap, and who has the growth."""
