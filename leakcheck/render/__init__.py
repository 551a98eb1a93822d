"""Only for old pickles."""
