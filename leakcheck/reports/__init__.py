"""What a check found, and the files that keep it. Reads no heap and knows no framework."""
