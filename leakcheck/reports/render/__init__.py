"""Reports as text, HTML and drawings."""
