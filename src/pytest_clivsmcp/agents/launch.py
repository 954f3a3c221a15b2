"""What an adapter is given: a `Preparation` once a run, and a `Launch` for each trial."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..records.arm import Arm
from ..records.base import Mode
from ..records.experiment import Experiment
from ..records.prices import Price
from ..records.result import Agent, FirstRequest
from ..records.servers import Server
from ..records.surface import Surface
from ..records.transcript import Offer
from ..rehearsal.actions import Script
from ..rehearsal.usage import RequestSize
from ..sandbox import bubblewrap, hiding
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
        """The whole environment of the agent's shell, and of its servers but for their own."""
        variables = dict(self._env_with_all_programs)
        if names := self.kit.hidden_programs:
            variables["PATH"] = hiding.shell_path(
                variables["PATH"], names, self.arm.commands, self.folder.setup
            )
            variables[hiding.IN_SHELL] = "1"
        return variables

    @cached_property
    def _env_with_all_programs(self) -> dict[str, str]:
        return self.kit.environment(self.folder, self.trial_env)

    @property
    def unhiding_env(self) -> dict[str, str]:
        """The variables that bring the hidden programs back, for a server or the agent itself."""
        if not self.kit.hidden_programs:
            return {}
        return {"PATH": self._env_with_all_programs["PATH"], hiding.IN_SHELL: ""}

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The arm's MCP servers, with variables and paths filled in."""
        servers = self.kit.expand_servers(self.trial_env)
        for name, server in servers.items():
            if server.command:
                servers[name] = server.model_copy(update={"env": self.unhiding_env | server.env})
        return servers

    def _covering_mounts(self) -> dict[Path, Path]:
        names = set(self.kit.hidden_programs)
        for server in self.servers.values():
            # An interpreter that is given the program as an argument cannot run our script.
            names -= {Path(word).name for word in server.args if word.startswith("/")}
        return hiding.covering_mounts(names, self.folder.setup)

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
                shown=shown,
                hidden=self.kit.hidden,
                own=self.folder.root,
                cwd=self.workdir,
                replaced=self._covering_mounts(),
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
    always sends every schema. `free` and `context_window` are stored with the agent.
    """

    name: str
    version: str | None = None
    model: str = ""
    deny_rules: bool = False
    tool_search: bool = True
    offers: Mapping[str, Offer] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    first_requests: Mapping[str, FirstRequest] = field(default_factory=dict)
    free: bool = False
    context_window: int | None = None

    def record(self, prices: Mapping[str, Price]) -> Agent:
        """The agent as a run stores it."""
        return Agent(
            name=self.name,
            version=self.version,
            model=self.model,
            prices=dict(prices),
            free=self.free,
            context_window=self.context_window,
        )
