"""Tensors that only the garbage collector frees."""
