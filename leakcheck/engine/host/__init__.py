"""The process's heap: Python holders of any memory, native causes, and the account."""
