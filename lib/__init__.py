"""The workshop's library. It is course material: start reading at `stack.py`."""

import os

# The A2A SDK reads this on import. Its deprecated tracing makes dozens of spans a call: we use its plugin.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
