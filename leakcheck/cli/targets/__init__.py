"""What `leakcheck report` can run."""
