"""Runs scripts under the real binary, which MUSTER_TEST_BINARY names. test/python_test.go sets it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import pytest

# Bounds every wait for something that must happen. It is no measure of speed.
PATIENCE = 240

# What every script can use. They run the binary to see the job from outside.
PRELUDE = """
import json, os, signal, subprocess, sys, threading, time
import muster

RANK = int(os.environ.get("RANK", 0))

def cli(*args):
    return subprocess.run([os.environ["MUSTER_TEST_BINARY"], *args], stdout=subprocess.PIPE, text=True).stdout

def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "the wait has timed out"
        time.sleep(0.01)

def shown():
    return json.loads(cli("status", "--json"))["workers"][RANK].get("progress", {})

def history(kind):
    return [json.loads(line) for line in cli("events", "--json", "--type", kind).splitlines()]

def raised(call):
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""


class Scripts:
    """Runs scripts in a folder of their own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.binary = os.environ["MUSTER_TEST_BINARY"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("MUSTER_", "PYTHON"))}
        self.env.update(MUSTER_TEST_BINARY=self.binary, MUSTER_LISTEN="127.0.0.1:0")

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def execute(self, *argv: Any, code: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(argv, cwd=self.folder, env={**self.env, **env}, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def run(self, script: str, *flags: str, workers: int = 1, code: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
        """Runs a script as a job that fails with its first worker, unless the flags say otherwise."""
        path = self.write("script.py", PRELUDE + textwrap.dedent(script))
        argv = [self.binary, "run", "-n", str(workers), *flags, "--", sys.executable, path]
        return self.execute(*argv, code=code, MUSTER_ON_FAILURE="fail", **env)

    def results(self, done: subprocess.CompletedProcess[str]) -> list[Any]:
        """Returns the JSON that workers have printed after the word RESULT."""
        return [json.loads(line.partition("RESULT ")[2]) for line in done.stdout.splitlines() if "RESULT " in line]


@pytest.fixture
def scripts(tmp_path: Path) -> Scripts:
    return Scripts(tmp_path)
