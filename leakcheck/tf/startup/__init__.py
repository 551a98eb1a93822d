"""What TensorFlow fixes once per process."""
