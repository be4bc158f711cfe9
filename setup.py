"""The compiled modules. They are optional, so that a machine without a C compiler can install."""

from Cython.Build import cythonize
from setuptools import Extension, setup

modules = cythonize(
    [
        Extension(f"mongosql.scan.bson.{name}", [f"mongosql/scan/bson/{name}.pyx"])
        for name in ("_decoder", "_encoder", "_json", "_rows", "_tally")
    ],
    build_dir="build",
)
for module in modules:
    module.optional = True
setup(ext_modules=modules)
