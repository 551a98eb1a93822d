"""Bytes on devices. Nothing here imports TensorFlow: until the program has, no device holds any."""

from leakcheck.tf.memory.cpu_statistics import prepare
from leakcheck.tf.memory.names import CPU, parse_devices
from leakcheck.tf.memory.runtime import is_running, is_tracing
