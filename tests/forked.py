"""Runs pytest or `clivsmcp` in a fork of a process that has imported them already.

Importing is most of a short command's time. Unlike a call in the test's own process, a fork has its
own modules, environment, folder and signals, so it can be interrupted or killed like any command.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from pytest_clivsmcp import cli

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["preloaded"])
_TESTS = str(Path(__file__).parent)
# As it is where the forks are made. multiprocessing gives each of them the test's instead.
_IMPORT_PATH = [folder for folder in sys.path if folder not in ("", _TESTS)]


class ForkedCommand:
    """As much of `subprocess.Popen` as tests use. Standard error goes to `stdout` too."""

    def __init__(self, program, arguments, cwd):
        with mock.patch.dict(os.environ, {"PYTHONPATH": _TESTS, "LANG": "C.UTF-8"}, clear=True):
            multiprocessing.forkserver.ensure_running()
        ours, theirs = _FORKS.Pipe(duplex=False)
        with ours, theirs:
            job = (program, arguments, cwd, dict(os.environ), theirs)
            self._process = _FORKS.Process(target=_run, args=job)
            self._process.start()
            self.stdout = os.fdopen(os.dup(ours.fileno()))
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        self._process.join()
        return self.returncode


def _run(program, arguments, cwd, environment, output):
    os.setsid()
    os.chdir(cwd)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    output.close()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = [program, *arguments]
    sys.path[:] = [str(cwd), *_IMPORT_PATH]
    sys.exit(pytest.main() if program == "pytest" else cli.main())
