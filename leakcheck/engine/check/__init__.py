"""One check's life: open, repeat, close."""
