"""The workshop's library. It is course material: start reading at `stack.py`."""
