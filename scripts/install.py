"""Make .venv, fill it from a requirements file, and give it a `pulumi` command."""

from __future__ import annotations

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

UV = "uv==0.13.15"
OLDEST = (3, 11)
BIN = Path(".venv", "bin")


def run(*command: str | Path, remedy: str) -> None:
    if subprocess.run(command).returncode:
        sys.exit(f"Set-up failed. {remedy}")


def recent_python() -> str:
    if sys.version_info >= OLDEST:
        return sys.executable
    for minor in range(14, OLDEST[1] - 1, -1):
        found = shutil.which(f"python3.{minor}")
        if found and not subprocess.run([found, "-V"], capture_output=True).returncode:
            return found
    sys.exit("trainup needs Python 3.11 or newer. Install one, and name it: make up PYTHON=/path/to/python3.12")


def follow_pip() -> None:
    """uv does not read pip's settings, and behind a closed network those name the only index there is."""
    listing = subprocess.run([BIN / "python", "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    names = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "cert": "SSL_CERT_FILE"}
    names["trusted-host"] = "UV_INSECURE_HOST"
    for section in (":env:", "install", "global"):
        for line in listing.splitlines():
            key, _, value = line.partition("=")
            where, _, option = key.rpartition(".")
            if where == section and option in names:
                os.environ.setdefault(names[option], " ".join(ast.literal_eval(value).split()))


def fitting_torch() -> list[str]:
    """Empty if the pinned torch fits, and also if the driver does not answer: a job that needs it says so."""
    words = [sys.executable, "-c", "from node.nvidia_smi import *; print(*fitting_torch(torch_ceiling()))"]
    return subprocess.run(words, cwd="components", capture_output=True, text=True).stdout.split()


def main(requirements: str) -> None:
    network = "Check the network, or name your package index in PIP_INDEX_URL."
    if not (BIN / "uv").exists():
        print("Making .venv", flush=True)
        run(recent_python(), "-m", "venv", ".venv", remedy="On Debian and Ubuntu, install python3-venv.")
        run(BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", UV, remedy=network)
    follow_pip()
    print("Installing the Python packages; torch is a download of up to 3 GB", flush=True)
    install: tuple[str | Path, ...] = (BIN / "uv", "pip", "install", "--python", BIN / "python")
    if index := os.environ.get("TORCH_INDEX_URL"):
        torch = [line for line in Path("requirements.txt").read_text().splitlines() if line.startswith("torch==")]
        run(*install, "--default-index", index, *torch, remedy="Check TORCH_INDEX_URL.")
    elif fitting := fitting_torch():
        (overrides := Path(".venv", "overrides.txt")).write_text("\n".join(fitting))
        trial = [*install, "--override", overrides, "--dry-run", "-r", requirements]
        is_to_be_had = not subprocess.run(trial, capture_output=True).returncode
        outcome = "installing that" if is_to_be_had else "this Python has none, so only the CPU will work"
        print(f"This machine's GPUs need {fitting[0]}; {outcome}", flush=True)
        install += ("--override", overrides) if is_to_be_had else ()
    run(*install, "--compile-bytecode", "-r", requirements, "-e", ".", remedy=network)
    # Where Python may not write bytecode, every command would compile trainup again.
    run(BIN / "python", "-m", "compileall", "-q", "-x", "starter", "components", remedy="Correct that file.")
    run(BIN / "python", "-P", "-m", "trainup.project.toolchain", remedy="Then run make again.")


if __name__ == "__main__":
    main(sys.argv[1])
