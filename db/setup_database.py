"""Build DataTech Vietnam's database. It is safe to run again, even while a lab is open."""

import argparse
import sys
from pathlib import Path

from lib.datatech import build_database
from lib.errors import WorkshopError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="times the usual customers and orders, e.g. 100")
    parser.add_argument(
        "--path", type=Path, default=Path(__file__).with_name("datatech.db"), help="the file to write"
    )
    options = parser.parse_args()
    try:
        build_database(options.path, options.scale)
    except WorkshopError as error:
        sys.exit(str(error))
    print(f"Built DataTech's database at scale {options.scale}: {options.path.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
