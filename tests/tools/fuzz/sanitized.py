"""Makes the driver import the compiled modules that `run` has built with sanitizers."""

import importlib.util
import sys
from pathlib import Path

NAMES = [
    f"mongosql.scan.bson.{name}" for name in ("_decoder", "_encoder", "_json", "_rows", "_tally")
]


class Finder:
    @staticmethod
    def find_spec(name, *_):
        path = Path(f"{name.rpartition('.')[2]}.so").resolve()
        return importlib.util.spec_from_file_location(name, path) if name in NAMES else None


def import_sanitized():
    sys.meta_path.insert(0, Finder)
    for name in NAMES:
        assert Path(importlib.import_module(name).__file__).parent == Path.cwd()
