"""Keras's callbacks and its session."""
