"""Runs pytest or `clivsmcp` in a fork of a process that has imported them already.

Importing is most of a short command's time. Unlike a call in the test's own process, a fork has its
own modules, environment, folder and signals, so it can be interrupted or killed like any command.
"""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from execnet import gateway_io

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
    if program == "pytest" and "-n" in arguments:
        _fork_workers(arguments[arguments.index("-n") + 1])
    sys.exit(pytest.main() if program == "pytest" else cli.main())


def _fork_workers(count):
    """Have xdist's first workers be forks too. They are made now, before pytest has any state."""
    waiting = []
    for _ in range(int(count) if count.isdigit() else 0):
        waiting.append(_Worker(waiting))
    start_afresh = gateway_io.Popen2IOMaster.__init__

    def start(io, args, execmodel):
        if not waiting or args[-1] != gateway_io.popen_bootstrapline:
            start_afresh(io, args, execmodel)
            return
        io.popen = worker = waiting.pop()
        worker.stdin.write(json.dumps([str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
        gateway_io.Popen2IO.__init__(io, worker.stdin, worker.stdout, execmodel=execmodel)

    gateway_io.Popen2IOMaster.__init__ = start


class _Worker:
    """As much of `subprocess.Popen` as execnet uses."""

    def __init__(self, earlier):
        its_input, to_it = os.pipe()
        from_it, its_output = os.pipe()
        self.pid = os.fork()
        self.stdin, self.stdout = os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")
        if self.pid == 0:
            for worker in (*earlier, self):
                worker.stdin.close()
                worker.stdout.close()
            os.dup2(its_input, 0)
            os.dup2(its_output, 1)
        os.close(its_input)
        os.close(its_output)
        if self.pid == 0:
            try:
                self._serve()
            finally:
                os._exit(0)

    def _serve(self):
        sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
        folder, environment = json.loads(sys.stdin.readline())
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        exec(gateway_io.popen_bootstrapline, {"__name__": "__main__"})

    def wait(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
