"""Isolation under unittest."""
