"""Finds the packages, and builds the compiled modules if the machine has a C compiler.

With MONGOSQL_REQUIRE_COMPILED=1, the build fails if a module does not compile.
"""

import os

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# These folders are installed inside mongosql. A source distribution has no links to them.
OUTSIDE = ["dbapi*", "inference*", "pushdown*"]
packages = set(find_packages(include=["mongosql*"]))
packages.update(f"mongosql.{name}" for name in find_packages(include=OUTSIDE))

modules = cythonize(
    [
        Extension(f"mongosql.scan.bson.{name}", [f"mongosql/scan/bson/{name}.pyx"])
        for name in ("_decoder", "_encoder", "_json", "_rows", "_tally")
    ],
    build_dir="build",
)
for module in modules:
    module.optional = os.environ.get("MONGOSQL_REQUIRE_COMPILED") != "1"
setup(packages=sorted(packages), ext_modules=modules)
