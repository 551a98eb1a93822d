"""The import paths of release 0.1, which old pickles and programs name."""
