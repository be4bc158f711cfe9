"""Runs dbt and the other tools of docs/guides/recipes.md, from a cached virtual environment."""

import functools
import hashlib
import os
import subprocess
import sys

import filelock
import platformdirs
from paths import ROOT

# The build of a dependency of dbt-core 1.12 downloads from GitHub, and not only from PyPI.
PACKAGES = ["dbt-core==1.11.*", "ibis-framework[duckdb]", "langchain", "marimo", "streamlit"]
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "MARIMO_SKIP_UPDATE_CHECK": "1",
    "STREAMLIT_BROWSER_GATHER_USAGE_STATS": "false",
}


@functools.cache
def programs():
    """The environment's `bin`. It runs this clone's source, and is new for new dependencies."""
    inputs = repr([ROOT, sys.version, PACKAGES, (ROOT / "pyproject.toml").read_text()])
    cache = platformdirs.user_cache_path("mongosql", ensure_exists=True)
    folder = cache / f"recipes-{hashlib.sha256(str(ROOT).encode()).hexdigest()[:12]}"
    done = folder / ".installed"
    with filelock.FileLock(f"{folder}.lock"):
        if not done.exists() or done.read_text() != inputs:
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            install = [folder / "bin" / "pip", "install", "--quiet", "--no-compile", *PACKAGES]
            subprocess.run([*install, "-e", f"{ROOT}[dbt,sqlalchemy]"], check=True)
            done.write_text(inputs)
    return folder / "bin"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run_tool(folder, *command, code=0, **variables):
    """Returns the standard output. `folder` is also the home, so no setting of the user applies."""
    path = f"{programs()}{os.pathsep}{os.defpath}"
    done = subprocess.run(
        command,
        cwd=folder,
        env={"PATH": path, "HOME": str(folder), **NO_TELEMETRY, **variables},
        input="",
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout
