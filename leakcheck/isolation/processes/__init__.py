"""The processes behind an isolated test."""
