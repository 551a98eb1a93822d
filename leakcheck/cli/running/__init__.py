"""Stays beside a script or a function while it runs: its signals, its limits, its files and its workers."""
