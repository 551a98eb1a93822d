"""Survivors, chains and edge names. Knows no framework."""
