"""Which tensors survived a test."""
