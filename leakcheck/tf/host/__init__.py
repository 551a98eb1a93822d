"""What TensorFlow keeps in the process's heap."""
