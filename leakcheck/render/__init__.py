"""Text, JSON, HTML and drawings. Reads reports only."""
