"""The package as users install it, and on systems that lack what Linux has."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

import mongosql

ROOT = Path(__file__).parent.parent
SOURCE = ["dbapi", "inference", "mongosql", "pushdown"]

# The command line, after the names that Windows lacks have been removed.
WITHOUT_POSIX = """
import os, select, signal, sys
import psutil  # Its code for Linux needs them.
del os.fork, os.register_at_fork, os.killpg, os.pread, os.setsid, select.poll
del signal.SIGHUP, signal.SIGALRM, signal.SIGPIPE, signal.SIGUSR1
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "resource", "termios"]))
from mongosql.__main__ import run
run()
"""


def python(*arguments, cwd, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


def install_without_compiler(folder, **variables):
    """Installs a copy of the source into `folder/installed`."""
    for name in SOURCE:
        built = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / name, folder / "source" / name, symlinks=True, ignore=built)
    for name in ("MANIFEST.in", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, folder / "source")
    command = "-m pip install --no-deps --no-compile --target installed ./source"
    return python(*command.split(), cwd=folder, CC="no-compiler", **variables)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    done = install_without_compiler(folder)
    assert done.returncode == 0, done.stderr
    return str(folder / "installed")


def test_the_command_line_prints_the_version(run):
    assert run("--version").stdout == f"mongosql, version {mongosql.__version__}\n"


@pytest.mark.slow
def test_the_metadata_and_the_changelog_have_the_version(installed):
    assert [each.version for each in distributions(path=[installed])] == [mongosql.__version__]
    assert f"\n## {mongosql.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.slow
def test_an_install_without_a_compiler_works_and_warns(installed, tmp_path, address, db):
    db.t.insert_many([{"n": 20}, {"n": 22}])
    query = ["-m", "mongosql", "query", address, "SELECT sum(n) AS n FROM t"]
    done = python(*query, cwd=tmp_path, PYTHONPATH=installed)
    assert done.stdout.split() == ["n", "42"]
    assert "without its compiled decoder" in done.stderr


@pytest.mark.slow
def test_a_build_that_requires_the_compiled_modules_fails_without_a_compiler(tmp_path):
    done = install_without_compiler(tmp_path, MONGOSQL_REQUIRE_COMPILED="1")
    assert done.returncode != 0
    assert "no-compiler" in done.stderr


@pytest.mark.slow
def test_mypy_sees_the_types_of_the_installed_package(installed, tmp_path):
    program = shutil.copy(ROOT / "tests/fixtures/typed_program.py", tmp_path)
    done = python("-m", "mypy", "--strict", program, cwd=tmp_path, PYTHONPATH=installed)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_only_guarded_modules_use_names_that_windows_lacks(tmp_path):
    """`serve` guards the bridge. The cache's folder tests `os.name`, which mypy does not follow."""
    done = python("-m", "mypy", "--platform=win32", f"--cache-dir={tmp_path}", cwd=ROOT)
    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert any("SIGHUP" in line for line in errors), done.stdout + done.stderr
    guarded = ("mongosql/dbapi/bridge/", "mongosql/cache/folder.py")
    assert [line for line in errors if not line.startswith(guarded)] == []


@pytest.mark.slow
def test_only_the_bridge_needs_fork_and_sighup(address, tmp_path):
    (tmp_path / "t.csv").write_text("n\n20\n22\n")
    done = python("-c", WITHOUT_POSIX, "import", address, "t.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    query = ["query", address, "SELECT sum(n) AS n FROM t", "--cache", tmp_path / "cache"]
    done = python("-c", WITHOUT_POSIX, *query, cwd=tmp_path)
    assert done.stdout.split() == ["n", "42"], done.stderr

    done = python("-c", WITHOUT_POSIX, "serve", address, cwd=tmp_path)
    assert done.returncode == 1
    assert "Error: The bridge needs fork and SIGHUP" in done.stderr
