"""Tells when the program's tensors are another framework's, which leakcheck cannot see."""

import sys

from leakcheck.tf import private


def unseen() -> str:
    """Return why finding nothing would mean nothing, or "" if the program computes with TensorFlow."""
    backend = getattr(sys.modules.get(private.KERAS_CONFIG), private.KERAS_BACKEND, "tensorflow")
    if backend != "tensorflow":
        name = private.OTHER_FRAMEWORKS.get(backend, backend)
        return (
            f"Keras runs on {name}, and leakcheck sees only TensorFlow's memory; set KERAS_BACKEND=tensorflow"
        )
    if not private.is_loaded() and (names := private.other_frameworks()):
        return f"the program uses {' and '.join(names)}, and leakcheck sees only TensorFlow's memory"
    return ""
