"""The process of the command line, for the `mongosql` script and for `python -m mongosql`."""

import atexit
import gc
import sys
from importlib.abc import MetaPathFinder

from pymongo.synchronous import monitor

from mongosql.cli.main import main


class _WithoutPandas(MetaPathFinder):
    """PyArrow imports pandas wherever it can, which takes longer than most commands."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command line does not use pandas.", name=name)


def run() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    gc.freeze()  # No collection need visit the modules, and neither need the one at exit.
    # At exit, PyMongo would wait half a second for its sleeping daemon threads.
    atexit.unregister(monitor._shutdown_resources)  # noqa: SLF001
    main(prog_name="mongosql")


if __name__ == "__main__":
    run()
