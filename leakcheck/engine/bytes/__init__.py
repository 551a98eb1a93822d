"""Growth and peaks on devices."""
