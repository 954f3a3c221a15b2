"""What an adapter is given: a `Preparation` once a run, and a `Launch` for each trial."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..records.arm import Arm
from ..records.base import Mode
from ..records.experiment import Experiment
from ..records.servers import Server
from ..records.surface import Surface
from ..records.transcript import Offer
from ..rehearsal.actions import Script
from ..rehearsal.usage import RequestSize
from ..sandbox import bubblewrap
from ..sandbox.folders import TrialFolder
from ..sandbox.kit import Kit
from ..sandbox.process import AgentExit, AgentProcess, Cue


@dataclass(frozen=True)
class Launch:
    """One start of an agent.

    `record` takes each line of the agent's stream, and returns false once the agent should be
    stopped. In a rehearsal, `script` is what the model plays; with none it gives up at once.
    `executable` is the agent's program, if the user named one. `overhear`, if set, is told of
    each request in a rehearsal.
    """

    agent: str
    prompt: str
    model: str
    mode: Mode
    timeout: float
    script: Script | None
    executable: Path | None
    record: Callable[[str], bool]
    kit: Kit
    folder: TrialFolder
    trial_env: Mapping[str, str]
    overhear: Callable[[RequestSize], None] | None = None

    @property
    def arm(self) -> Arm:
        return self.kit.arm

    @property
    def surface(self) -> Surface:
        return self.kit.surface

    @property
    def skill_folder(self) -> Path | None:
        return self.kit.skill_folder

    @property
    def workdir(self) -> Path:
        return self.folder.work

    @cached_property
    def env(self) -> dict[str, str]:
        """The whole environment of the agent's shell and servers."""
        return self.kit.environment(self.folder, self.trial_env)

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The arm's MCP servers, with variables and paths filled in."""
        return self.kit.expand_servers(self.trial_env)

    def execute(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        cue: Callable[[str], Cue | None] = lambda line: None,
        poll: Callable[[], Cue | None] = lambda: None,
        pass_fds: Sequence[int] = (),
        expose: Iterable[Path] = (),
        programs: Iterable[str] = (),
    ) -> AgentExit:
        """Run a program, named by its full path, as the trial's agent: confined, recorded,
        limited in time, and leaving no process behind. `env` adds to the trial's variables.
        `expose` are further paths that it may read, and `programs` further ones that it runs."""
        depth = 1
        if self.kit.confinement == "bubblewrap":
            shown = self.kit.shown([command[0], *programs], self.servers.values()) | set(expose)
            wrapper = bubblewrap.wrapper(
                shown=shown, hidden=self.kit.hidden, own=self.folder.root, cwd=self.workdir
            )
            command, depth = [*wrapper, *command], bubblewrap.DEPTH

        def on_line(line: str) -> Cue | None:
            return cue(line) if self.record(line) else "stop"

        return AgentProcess(self.folder, on_line, poll, depth=depth).run(
            command,
            {**self.env, **(env or {})},
            stdin=stdin,
            timeout=self.timeout,
            pass_fds=pass_fds,
        )


@dataclass(frozen=True)
class Preparation:
    """An experiment's chosen arms, before any trial.

    `pays` is true if a model will be called. `model_is_chosen` is false if `model` is only the
    experiment's, and was not named for this agent. `sets_up` is true in `clivsmcp setup`, which
    may install system packages.
    """

    agent: str
    experiment: Experiment
    kits: Sequence[Kit]
    model: str
    model_is_chosen: bool
    pays: bool
    executable: Path | None
    owner: str
    sets_up: bool = False

    @classmethod
    def of(
        cls,
        agent: str,
        experiment: Experiment,
        kits: Sequence[Kit],
        *,
        model: str | None,
        pays: bool,
        executable: Path | None,
        owner: str,
    ) -> "Preparation":
        chosen = model or experiment.models.get(agent)
        return cls(
            agent,
            experiment,
            kits,
            chosen or experiment.model,
            bool(chosen),
            pays,
            executable,
            owner,
        )


@dataclass(frozen=True)
class Readiness:
    """What a prepared agent says of itself, and of each kit by label. A fault refuses the run.

    `model` is the one that it will use, if not the preparation's. `deny_rules` is true if it keeps
    out of the user's files by itself where there is no bubblewrap. `tool_search` is false if it
    always sends every schema.
    """

    name: str
    version: str | None = None
    model: str = ""
    deny_rules: bool = False
    tool_search: bool = True
    offers: Mapping[str, Offer] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
