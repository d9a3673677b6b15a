"""A2A on the official SDK.

To serve: `cards` -> `registry` -> `server`, which runs an executor under `watch` and keeps tasks in `store`.
To call: `client`, which checks a card with `signing` and gives `replies`.
"""

import os

# The SDK reads this on import. Its deprecated tracing makes dozens of spans a call: we use its plugin.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
