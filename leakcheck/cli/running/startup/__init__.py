"""This folder goes on the PYTHONPATH of child processes, so it holds nothing but `sitecustomize`."""
