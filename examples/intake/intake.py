"""Turns a CSV of intake forms into JSON, and lists the rows that someone must look at."""

import csv
import json
import sys
from datetime import date
from decimal import Decimal, InvalidOperation


def parse(row: dict[str, str]) -> dict[str, object]:
    """Raises ValueError, with the reason, for a form that cannot be accepted."""
    missing = [name for name in ("case", "received", "matter", "claim") if not row.get(name)]
    if missing:
        raise ValueError(f"no {', '.join(missing)}")
    try:
        cents = int(Decimal(row["claim"].replace(",", "").lstrip("$")) * 100)
    except (InvalidOperation, OverflowError):
        raise ValueError(f"the claim {row['claim']!r} is not an amount") from None
    return {
        "case": row["case"].upper(),
        "received": date.fromisoformat(row["received"]).isoformat(),
        "matter": row["matter"].lower(),
        "claim_cents": cents,
        "urgent": row.get("urgent", "").lower() in ("y", "yes", "true"),
    }


def main(path: str) -> None:
    accepted, rejected = [], []
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = csv.reader(file)
        names = [name.strip().lower() for name in next(rows, [])]
        for cells in filter(any, rows):
            try:
                accepted.append(parse(dict(zip(names, map(str.strip, cells)))))
            except ValueError as problem:
                rejected.append({"line": rows.line_num, "problem": str(problem)})
    print(json.dumps({"accepted": accepted, "rejected": rejected}, indent=2))


if __name__ == "__main__":
    main(sys.argv[1])
