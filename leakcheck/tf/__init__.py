"""All that knows TensorFlow or Keras. Importing these modules imports neither."""
