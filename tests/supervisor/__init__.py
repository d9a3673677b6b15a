import lib.a2a_framework  # noqa: F401  It must come before the SDK, whose import warns otherwise.
