"""A2A on the official SDK.

To serve: `cards` -> `registry` -> `server`, which runs an `executor` and keeps its tasks in `store`.
To call: `client`, which gives `replies`.
"""

from a2a.utils.telemetry import disable_tracing

# For a program that imported the SDK before `lib` could turn its deprecated tracing off.
disable_tracing()
