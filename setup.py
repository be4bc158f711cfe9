"""The compiled decoder. It is optional, so that a machine without a C compiler can install."""

from Cython.Build import cythonize
from setuptools import Extension, setup

[decoder] = cythonize(
    Extension("mongosql.scan._decoder", ["mongosql/scan/_decoder.pyx"]), build_dir="build"
)
decoder.optional = True
setup(ext_modules=[decoder])
