"""What grows over a long run."""
