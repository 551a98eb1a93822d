"""Which tests a baseline speaks of."""
