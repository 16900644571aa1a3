"""From a path to a table."""

import glob
import os
import zlib
from pathlib import Path

import numpy as np

from smerl.classifiers.data.parsing.delimited import read_delimited
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.sheet import Sheet, distinct_names
from smerl.classifiers.data.parsing.workbooks import read_workbook
from smerl.classifiers.data.table import Table, as_column
from smerl.errors import InputError

__all__ = ["ReadOptions", "read_table"]

_NUMERIC = {
    "float",
    "double",
    *(f"{u}{size}" for u in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
}
_DTYPES = {"varchar": "str", "enum": "str", "boolean": "bool", "date": "datetime64[D]", "timestamp": "datetime64[us]"}
_NOT_SCALAR = {"list", "array", "struct", "map", "union", "blob"}


def read_table(path: str | os.PathLike[str], options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Delimited text, gzipped or not, a workbook or Parquet. `path` names one file, never a pattern or a URL."""
    path = Path(path)
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file." if path.exists() else f"{path} is missing.")
        with path.open("rb") as file:
            magic = file.read(4)
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            return Table([read_workbook(path, options)])
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            raise InputError(f"{path} is JSON. Save the table as CSV or Parquet.")
        is_parquet = path.suffix.lower() in (".parquet", ".pq") or (magic == b"PAR1" and path.suffix.lower() != ".csv")
        return Table([(_read_parquet if is_parquet else read_delimited)(path, options)])
    except UnicodeError:
        raise InputError(f"{path} is not {options.encoding} text. Save it as UTF-8, or give its --encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _read_parquet(path: Path, options: ReadOptions) -> Sheet:
    import duckdb  # slow to import, and text files do without it

    config = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false", "temp_directory": ""}
    try:
        with duckdb.connect(config=dict(config)) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            file = connection.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
            names, repeats, notes = distinct_names(str(path), [name.strip() for name in file.columns])
            columns, originals, decimals, rows = {}, {}, [], len(file)
            for place, (name, kind) in enumerate(zip(names, file.types, strict=True), 1):
                if kind.id in _NOT_SCALAR:
                    notes.append(f"{path}: left out column {name!r}, which holds a {kind.id} in each row.")
                    continue
                selected = file.project(f"#{place}{'' if kind.id in _NUMERIC else '::VARCHAR'} AS cells")
                values = selected.fetchnumpy()["cells"]
                columns[name] = as_column(values)
                if kind.id in _NUMERIC or kind.id in _DTYPES:
                    originals[name] = np.empty(0, _DTYPES.get(kind.id, values.dtype))
                if kind.id == "decimal":
                    decimals.append(name)
    except duckdb.Error as error:
        raise InputError(f"{path} is damaged, or is not Parquet: {str(error).splitlines()[0]}") from error
    if not rows:
        raise InputError(f"{path} has no rows.")
    return Sheet(
        origin=str(path),
        columns=columns,
        rows=rows,
        options=options,
        originals=originals,
        stored_numbers=decimals,
        repeats=repeats,
        notes=notes,
    )
