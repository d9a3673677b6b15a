"""`workshop doctor` as a script, which also runs where the workshop is not installed."""

import sys

if __name__ == "__main__":
    try:
        from lib.cli import main
    except ImportError as error:
        sys.exit(
            f"The workshop is not installed for {sys.executable} ({error}). It needs Python 3.11 or newer. "
            "Run: python scripts/bootstrap.py doctor"
        )
    main(["doctor"])
