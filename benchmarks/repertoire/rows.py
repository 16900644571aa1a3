"""The control studies' rows: appended to a CSV file as they arrive, read back, and printed as tables."""

import csv
from pathlib import Path

RESULTS = Path(__file__).resolve().parents[1] / "results" / "repertoire"


def saved(path: Path, **wanted: object) -> list[dict[str, str]]:
    rows = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
    return [row for row in rows if all(row[name] == str(value) for name, value in wanted.items())]


def save(path: Path, rows: list[dict[str, object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        if file.tell() == 0:
            writer.writeheader()
        writer.writerows(rows)
    print(*rows[-1].values(), flush=True)


def print_table(lines: list[list[str]]) -> None:
    print("", *(f"| {' | '.join(line)} |" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]]), sep="\n")
