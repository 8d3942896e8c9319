"""Compares today's interfaces with the listings of the releases. `scripts/check-api` runs it."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from command_listing import list_command
from rust_listing import Json, RustListing

HERE = Path(__file__).resolve().parent
INTERNAL_CRATES = ("plimsoll-build", "plimsoll-supervisor")
INTERNAL_FEATURE = "program"


def find_breaks(released: set[str], current: set[str]) -> list[str]:
    """Each line is a promise that must stay, except `required NAME of OWNER`.

    That line is a duty of the caller. It may go, and an owner that was released may not gain one.
    """
    breaks = []
    for line in sorted(released - current):
        if not line.startswith("required "):
            breaks.append(f"gone or changed: {line}")
    for line in sorted(current - released):
        if line.startswith("required ") and line.partition(" of ")[2] in released:
            breaks.append(f"newly {line}")
    return breaks


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=HERE, text=True)


def document_crates() -> tuple[list[Json], set[str]]:
    """Returns rustdoc's JSON of each published library, and the lines for their cargo features."""
    workspace = json.loads(cargo("metadata", "--no-deps", "--format-version", "1"))
    published = [package for package in workspace["packages"] if package["publish"] != []]
    features = [f"{each['name']}/{name}" for each in published for name in each["features"]]
    cargo("doc", "--workspace", "--lib", "--no-deps", "--quiet", "--features", ",".join(features))

    crates, lines = [], set()
    for package in published:
        name = package["name"]
        if name in INTERNAL_CRATES or all(each["kind"] != ["lib"] for each in package["targets"]):
            continue
        path = Path(workspace["target_directory"], "doc", name.replace("-", "_") + ".json")
        crates.append(json.loads(path.read_bytes()))
        for feature, enabled in package["features"].items():
            if feature != INTERNAL_FEATURE:
                lines.add(f"feature {name}/{feature}")
                own = [other for other in enabled if other in package["features"]]
                lines.update(f"feature {name}/{feature} enables {other}" for other in own)
    return crates, lines


def main() -> int:
    parser = argparse.ArgumentParser(prog="check-api")
    parser.add_argument("--print", action="store_true", help="print today's listing")
    parser.add_argument("plimsoll", help="the command, built from this tree")
    arguments = parser.parse_args()

    crates, lines = document_crates()
    lines |= list_command(arguments.plimsoll)
    if arguments.print:
        print("\n".join(sorted(lines | RustListing(crates, set()).lines)))
        return 0

    listings = sorted(HERE.glob("*.txt"))
    if not listings:
        sys.exit(f"there is no listing in {HERE}")
    status = 0
    for listing in listings:
        released = set(listing.read_text().splitlines())
        breaks = find_breaks(released, lines | RustListing(crates, released).lines)
        if breaks:
            print(*breaks, sep="\n")
            print(f"This breaks programs written against {listing.stem}. Restore what they use,")
            print("and add the new form beside it. See docs/compatibility.md.")
            status = 1
        else:
            print(f"all {len(released)} lines of {listing.name} hold")
    return status


if __name__ == "__main__":
    sys.exit(main())
