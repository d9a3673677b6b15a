"""Measure the workshop beside its baselines, and print the tables of docs/speed.md."""

import argparse
import compileall
import re
import sys
import sysconfig

from benchmarks.processes import ROOT, in_new_process, table_of
from lib.console import use_utf8
from lib.settings import forget_settings

GROUPS = [
    *("machine", "tools", "gateway", "delegation", "parallel", "supervisor", "startup", "tracing"),
    *("load", "events", "skills", "figures", "labs", "grading", "sweep", "commands"),
]
PAGES = [ROOT / "docs" / name for name in ("speed.md", "instructors.md", "figures.md")]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}. Default: all")
    effort = parser.add_mutually_exclusive_group()
    effort.add_argument("--quick", action="store_true", help="check the answers; too brief to give figures")
    effort.add_argument(
        "--write", action="store_true", help="also put each table into its place in the manual"
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"There is no group {', '.join(sorted(unknown))}. Choose from: {', '.join(GROUPS)}.")
    use_utf8()
    forget_settings()
    if not options.quick:
        compile_bytecode()
    for group in options.groups or GROUPS:
        try:
            table = in_new_process(table_of, group, options.quick)
        except ImportError as error:
            sys.exit(f"{group}: {error}\nThe baselines need: pip install -r benchmarks/requirements.txt")
        print(f"## {group}\n\n{table}\n", flush=True)
        if options.write:
            for page in PAGES:
                page.write_text(with_table(page.read_text(encoding="utf-8"), group, table), encoding="utf-8")


def compile_bytecode() -> None:
    for folder in (ROOT / "lib", sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2)


def with_table(page: str, group: str, table: str) -> str:
    place = rf"(?<=<!-- {group} -->\n).*?(?=<!-- end -->)"
    return re.sub(place, lambda _: f"{table}\n", page, count=1, flags=re.DOTALL)


if __name__ == "__main__":
    main()
