"""A stand-in for a trial of the terminal experiment, in which a test acts with no agent."""

import json
import random
import shutil
import subprocess
import time
from functools import cached_property
from types import SimpleNamespace

from helpers import ROOT, require
from pytest_clivsmcp import Call, Reply, Shell, Trial, Write
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.model.script import ArmName
from pytest_clivsmcp.run.prepare_arms import prepare_arms
from pytest_clivsmcp.sandbox.folders import TrialFolder
from pytest_clivsmcp.sandbox.ledger import kill_marked
from pytest_clivsmcp.sandbox.prepared_arm import ArmEnvironment

FOLDER = ROOT / "experiments" / "terminal"
EXPERIMENT = load_experiment(FOLDER)


def require_programs():
    for program in EXPERIMENT.system:
        require(shutil.which(program), f"no {program}: run `clivsmcp setup`")


class UnconfinedTrial:
    """A trial's folders and variables, unconfined, where a script acts with no agent between."""

    read_bytes, read_text, read_json = Trial.read_bytes, Trial.read_text, Trial.read_json

    def __init__(self, arm, monkeypatch):
        require_programs()
        # tempfile remembers the first TMPDIR that it saw, and each test has its own.
        monkeypatch.setattr("tempfile.tempdir", None)
        self._prepared_arm = prepare_arms(EXPERIMENT, {arm: [None]}, "off", frozenset())[arm, None]
        self._since, self._folder = time.time(), TrialFolder("test", avoid=())
        self.arm = ArmName.of(arm, self._prepared_arm.arm.kind)
        self.workdir, self.rng, self.env = self._folder.work, random.Random(7), {}
        self.calls = []

    def close(self):
        kill_marked(self._folder.id, self._since)
        if server := self.__dict__.get("_server"):
            server.communicate()
        self._folder.close()

    @property
    def variables(self):
        return ArmEnvironment(self._prepared_arm, self.env).variables(self._folder)

    def _start(self, *command, **streams):
        place = {"cwd": self.workdir, "env": self.variables}
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, errors="replace", **place, **streams
        )

    @cached_property
    def _server(self):
        (server,) = ArmEnvironment(self._prepared_arm, {}).servers().values()
        return self._start(server.command, *server.args, stdin=subprocess.PIPE)

    def do(self, action):
        match action:
            case Shell(command):
                streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
                shell = self._start("bash", "-c", command, **streams)
                reply = Reply(shell.communicate(timeout=120)[0], shell.returncode != 0)
            case Call(tool, arguments):
                request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
                request["params"] = {"name": tool, "arguments": arguments}
                print(json.dumps(request), file=self._server.stdin, flush=True)
                said = json.loads(self._server.stdout.readline())
                error = said.get("error")
                text = error["message"] if error else said["result"]["content"][0]["text"]
                reply = Reply(text, bool(error))
            case Write(path, content):
                (self.workdir / path).write_text(content)
                reply = Reply("")
        self.calls.append(SimpleNamespace(result=reply.text))
        return reply
