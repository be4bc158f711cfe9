"""The format that a file's name stands for."""

from pathlib import Path

import click

_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "jsonl"),
    **{f".{name}": name for name in ("ejson", "bson", "parquet", "xlsx")},
}
_BINARY = ("parquet", "xlsx", "bson")
_UNSUPPORTED = (".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".xls", ".ods")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def unzipped(path: Path) -> Path:
    return path.with_suffix("") if is_gzipped(path) else path


def format_of(path: Path, given: str | None) -> str:
    """`given` may choose among the formats of text, or name that of an unknown suffix."""
    suffix = unzipped(path).suffix.lower()
    format = _BY_SUFFIX.get(suffix)
    if suffix in _UNSUPPORTED:
        raise click.UsageError(f"{suffix} files are not supported, unlike .gz and .xlsx.")
    if given and format in _BINARY and given != format:
        raise click.UsageError(f"{path} is the name of a {format} file, and not of {given}.")
    if not (format := given or format):
        raise click.UsageError(f"The suffix of {path} does not tell its format; give --format.")
    return format
