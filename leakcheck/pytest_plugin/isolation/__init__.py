"""Isolation under pytest."""
