"""Build gensim 4.4.0 and install it into the current environment. Requires a C++ compiler.

PyPI has no wheel for Python 3.14, and the generated C files in the source distribution do not compile there. They are
deleted, so that Cython regenerates them. The Levenshtein similarity module is omitted: its .pyx file is missing.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

VERSION = "4.4.0"


def run_pip(*arguments: str | Path) -> None:
    if subprocess.call([sys.executable, "-m", "pip", "--quiet", *arguments]):
        sys.exit("Error: installing gensim failed. It requires pip (python -m ensurepip), a C++ compiler and Python.h.")


def remove_matching_lines(path: Path, substring: str) -> None:
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(line for line in lines if substring.encode() not in line))


if __name__ == "__main__":
    with TemporaryDirectory() as build_directory:
        source_directory = Path(build_directory, f"gensim-{VERSION}")
        run_pip("download", "--no-deps", "--no-binary=gensim", "--dest", build_directory, f"gensim=={VERSION}")
        shutil.unpack_archive(f"{source_directory}.tar.gz", build_directory, filter="data")
        for generated_path in [*source_directory.rglob("*.c"), *source_directory.rglob("*.cpp")]:
            generated_path.unlink()
        remove_matching_lines(source_directory / "setup.py", "fastss")
        remove_matching_lines(source_directory / "gensim/similarities/__init__.py", "levenshtein")
        run_pip("install", source_directory)
