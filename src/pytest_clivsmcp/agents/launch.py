"""What an adapter is given and gives back.

Once a run it gets a `Preparation`, and returns a `Readiness`. For each trial it gets a `Launch`.
"""

import json
import math
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..config.arm import Arm
from ..config.experiment import Experiment
from ..config.hosts import Host
from ..config.servers import Server, safe_name
from ..model.replies import ApiReply
from ..model.script import Script
from ..model.usage import RequestSize
from ..records.base import Mode, SetupError
from ..records.models import Price, bytes_per_token
from ..records.result import Agent, FirstRequest
from ..records.surface import Surface
from ..records.tools import Definition
from ..records.transcript import AvailableTools, Transcript, Turn
from ..sandbox import bridge, hiding
from ..sandbox.confinement import Sandbox
from ..sandbox.copies import with_trials_copies
from ..sandbox.folders import TrialFolder
from ..sandbox.gateway import is_in_use, own_servers
from ..sandbox.prepared_arm import ArmEnvironment, PreparedArm
from ..sandbox.process import AgentExit, AgentProcess, Command, Cue
from ..scoring.cost import cost_of

if TYPE_CHECKING:
    from .probing import Footprint

# As in DATABASE_URL=postgres://localhost:5432/shop, or PGPORT=5432.
_LOOPBACK_PORT = re.compile(r"(?i)(?:localhost:|127\.0\.0\.1:|\[::1\]:|port=)(\d+)")


class Meter:
    """Adds up the dollars of one trial, and applies the limits. A model with no price adds none.

    `spend` is told the dollars so far. It returns a message if the run's budget is reached.

    Attributes:
        stop_reason: Which limit was reached, once a request has been held back.
        stopped_by_budget: Whether that was the run's budget, and not the trial's `max_cost`.
    """

    def __init__(
        self,
        agent: Agent | None = None,
        max_cost: float = math.inf,
        spend: Callable[[float], str | None] = lambda dollars: None,
    ) -> None:
        self.stop_reason: str | None = None
        self.stopped_by_budget = False
        self._agent = agent
        self._max_cost = max_cost
        self._spend = spend
        self._dollars: dict[Hashable, float] = {}
        self._lock = threading.Lock()

    def count(self, request: Hashable, reply: ApiReply) -> None:
        """Count a request, in place of any earlier count of the same one."""
        if self._agent is None:
            return
        alone = Transcript(
            turns=[Turn(model=reply.model, tokens=reply.tokens)],
            models={reply.model: reply.tokens},
            hour_cache=reply.hour_cache,
        )
        with self._lock:
            self._dollars[request] = cost_of(alone, self._agent, None) or 0.0
            self._tell_the_run()

    def allows_a_request(self) -> bool:
        with self._lock:
            if self.stop_reason is not None:
                return False
            budget_reached = self._tell_the_run()
            dollars = sum(self._dollars.values())
            # The trial's own limit comes first, because a trial that meets it is scored.
            if round(dollars, 9) >= self._max_cost:
                self.stop_reason = (
                    f"the agent was stopped at the limit of ${self._max_cost:g} for one trial, "
                    f"with ${dollars:.2f} spent. If the task needs more, raise `max_cost` for a "
                    "new run"
                )
            elif budget_reached:
                self.stop_reason = budget_reached
                self.stopped_by_budget = True
            return self.stop_reason is None

    def _tell_the_run(self) -> str | None:
        with suppress(OSError):  # a full disk or a lost controller ends the run by itself
            return self._spend(sum(self._dollars.values()))
        return None


@dataclass(frozen=True)
class Launch:
    """One start of an agent. Without a prompt, it serves to run a command as the agent would.

    Attributes:
        bytes_per_token: The rate at which the model's tokens are estimated.
        timeout: The time limit, in seconds.
        script: What the model plays in a rehearsal. With none, it gives up at once.
        executable: The agent's program, if the user named one.
        record: Takes each line of the agent's stream. It returns false once the agent should be
            stopped.
        trial_env: The variables that this trial adds to the arm's.
        on_request: Is told the size of each request in a rehearsal.
        ports: The port of each HTTP server that we have started, by the server's name.
        proxies: The address of the proxy that overrides each HTTP server's texts, if any does.
        shared_tmp: The /tmp of a confined agent and of the servers that we have started for it.
    """

    prepared_arm: PreparedArm
    folder: TrialFolder
    agent: str
    model: str
    bytes_per_token: float
    mode: Mode
    timeout: float
    executable: Path | None
    trial_env: Mapping[str, str]
    prompt: str = ""
    script: Script | None = None
    record: Callable[[str], bool] = lambda line: True
    on_request: Callable[[RequestSize], None] | None = None
    ports: Mapping[str, int] = field(default_factory=dict)
    proxies: Mapping[str, str] = field(default_factory=dict)
    shared_tmp: Path | None = None
    meter: Meter = field(default_factory=Meter)

    @property
    def arm(self) -> Arm:
        return self.prepared_arm.arm

    @property
    def surface(self) -> Surface:
        return self.prepared_arm.surface

    @property
    def skill_folder(self) -> Path | None:
        return self.prepared_arm.skill_folder

    @property
    def instructions(self) -> str:
        return self.prepared_arm.instructions

    @property
    def workdir(self) -> Path:
        return self.folder.work

    @cached_property
    def env(self) -> dict[str, str]:
        """The whole environment of the agent's shell. Its MCP servers add their own to it."""
        variables = dict(self._env_with_all_programs)
        hidden_programs = self.prepared_arm.hidden_programs
        if hidden_programs:
            variables["PATH"] = hiding.shell_path(
                variables["PATH"], hidden_programs, self.arm.commands, self.folder.setup
            )
            variables[hiding.IN_SHELL] = "1"
        return variables

    @cached_property
    def _env_with_all_programs(self) -> dict[str, str]:
        return ArmEnvironment(self.prepared_arm, self.trial_env).variables(self.folder)

    @property
    def unhiding_env(self) -> dict[str, str]:
        """The variables that bring the hidden programs back, for a server or the agent itself."""
        if not self.prepared_arm.hidden_programs:
            return {}
        return {"PATH": self._env_with_all_programs["PATH"], hiding.IN_SHELL: ""}

    @cached_property
    def servers(self) -> dict[str, Server]:
        """The agent's MCP servers, with variables and paths filled in."""
        servers = self._servers_as_configured
        return {name: self.behind_overrides(name, server) for name, server in servers.items()}

    def behind_overrides(self, name: str, server: Server) -> Server:
        """Return a server as its client must reach it for the arm's overrides to apply."""
        overrides = self.prepared_arm.overrides(name)
        if overrides is None:
            return server
        if server.url:
            url = urlsplit(server.url)._replace(scheme="http", netloc=self.proxies[name])
            return server.model_copy(update={"url": url.geturl()})
        file = self.folder.setup / f"overrides-of-{safe_name(name)}.json"
        file.write_text(json.dumps(overrides))
        program, *arguments = bridge.overrides_command()
        arguments += [str(file), server.command or "", *server.args]
        return server.model_copy(update={"command": program, "args": arguments})

    @cached_property
    def _servers_as_configured(self) -> dict[str, Server]:
        return {name: self.all_servers[name].as_reached() for name in self.prepared_arm.servers}

    @cached_property
    def all_servers(self) -> dict[str, Server]:
        """Every server of the arm with its command, whether the agent starts it or we do."""
        servers = ArmEnvironment(self.prepared_arm, self.trial_env).servers()
        for name, server in servers.items():
            if name in self.ports:
                server = server.on_port(self.ports[name])
            if server.command:
                server = server.model_copy(update={"env": self.unhiding_env | server.env})
                servers[name] = with_trials_copies(server, self.folder)
        return servers

    def _covering_mounts(self) -> dict[Path, Path]:
        """Return the mounts that put a script of ours in the place of each hidden program."""
        names = set(self.prepared_arm.hidden_programs)
        for server in self.all_servers.values():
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
        hosts: Iterable[str] = (),
        replaced: Mapping[Path, Path] | None = None,
    ) -> AgentExit:
        """Run a program, named by its full path, as the trial's agent.

        It is confined, recorded and limited in time, and leaves no process behind. `env` adds to
        the trial's variables. `expose` are further paths that it may read, `programs` further
        programs that it runs, and `hosts` further hosts that it may reach. `cue` is given each line
        that it prints and `poll` is called while it runs; each may return a `Cue`, such as "stop".
        Under bubblewrap, `replaced` has a file to show it at each of these paths.
        """
        whole_command = Command(command)
        if self.prepared_arm.is_confined:
            sandbox = self._sandbox([command[0], *programs], expose, hosts, replaced or {})
            whole_command = sandbox.around(command)

        def unless_spent(said: Cue | None) -> Cue | None:
            return "stop" if self.meter.stop_reason else said

        def on_line(line: str) -> Cue | None:
            if not self.record(line):
                return "stop"
            return unless_spent(cue(line))

        return AgentProcess(self.folder, on_line, lambda: unless_spent(poll())).run(
            whole_command,
            {**self.env, **(env or {})},
            stdin=stdin,
            timeout=self.timeout,
            pass_fds=pass_fds,
        )

    def _sandbox(
        self,
        programs: list[str],
        expose: Iterable[Path],
        hosts: Iterable[str],
        replaced: Mapping[Path, Path],
    ) -> Sandbox:
        prepared_arm = self.prepared_arm
        shown = prepared_arm.visibility.shown(programs, self._servers_as_configured.values())
        is_closed = prepared_arm.has_closed_network
        listed = [Host.parse(entry) for entry in self.arm.hosts if is_closed]

        def allowed() -> set[Host]:
            needed = map(Host.parse, [*hosts, *prepared_arm.supplies.hosts])
            return {*listed, *needed, *self._served_hosts()}

        return Sandbox(
            self.folder,
            shown=shown | set(expose),
            hidden=prepared_arm.hidden,
            hosts=allowed if is_closed else None,
            direct_ports={host.port for host in listed if host.port and not host.is_loopback},
            replaced={**self._covering_mounts(), **replaced},
            tmp=self.shared_tmp,
        )

    def _served_hosts(self) -> set[Host]:
        """Return the arm's remote servers, and what the task and we ourselves serve."""
        hosts = own_servers()
        for name, server in self.all_servers.items():
            if server.url and not self.prepared_arm.all_servers[name].is_started_by_us:
                with suppress(ValueError):  # the agent reports an address that is none
                    hosts.add(Host.of_url(server.url))
        # A fixture's container is no child of ours, but the task tells the tool where it is.
        settings = " ".join(f"{name}={value}" for name, value in self.trial_env.items())
        for port in map(int, _LOOPBACK_PORT.findall(settings)):
            if is_in_use(port):
                hosts.add(Host.at("localhost", port))
        return hosts

    def advice_on_refusals(self) -> str | None:
        """Say what the closed network has refused so far, if anything, and how to allow it."""
        gateway = self.folder.gateway
        if not gateway.refused:
            return None
        return f"the network refused {gateway.explain(list(gateway.refused), self.arm.hosts)}"


@dataclass(frozen=True)
class Preparation:
    """An experiment's chosen arms, before any trial.

    Attributes:
        model_is_chosen: False if `model` is only the experiment's, and was not named for this
            agent.
        pays: A real model will be called.
        executable: The agent's program, if the user named one.
        owner: The id that marks the temporary folders as this command's, for cleaning them up.
        measures_model: False if the figures will not depend on how the agent runs the model, as
            in a replay or for the judge.
        measures_footprints: Also split each arm's first request into parts, with further starts.
        recorded_rate: In a replay, the bytes per token of the recording's estimates.
    """

    agent: str
    experiment: Experiment
    prepared_arms: Sequence[PreparedArm]
    model: str
    model_is_chosen: bool
    pays: bool
    executable: Path | None
    owner: str
    measures_model: bool = True
    measures_footprints: bool = False
    recorded_rate: float | None = None

    @property
    def bytes_per_token(self) -> float:
        """The rate for estimates. A replay uses its recording's, to be comparable with it."""
        return self.recorded_rate or bytes_per_token(self.model)

    @classmethod
    def of(
        cls,
        agent: str,
        experiment: Experiment,
        prepared_arms: Sequence[PreparedArm],
        *,
        model: str | None,
        pays: bool,
        executable: Path | None,
        owner: str,
    ) -> "Preparation":
        """With no `model`, use the one that the experiment names."""
        chosen_model = model or experiment.models.get(agent)
        if "," in (chosen_model or experiment.model):
            raise SetupError(
                f"{chosen_model or experiment.model!r} names several models, and a run has one: "
                "make a run for each with --run NAME, and give them all to `clivsmcp report`"
            )
        return cls(
            agent=agent,
            experiment=experiment,
            prepared_arms=prepared_arms,
            model=chosen_model or experiment.model,
            model_is_chosen=bool(chosen_model),
            pays=pays,
            executable=executable,
            owner=owner,
        )


@dataclass(frozen=True)
class Readiness:
    """What an adapter reports once it has prepared its agent.

    Attributes:
        model: The model that the agent will use, if not the preparation's.
        deny_rules: The agent keeps out of the user's files by itself where it is not confined.
        tool_search: False if the agent always sends every schema.
        offers: The tools that the agent had in each arm, by the arm's label.
        faults: What is wrong with an arm, by its label. Any fault refuses the run.
        notices: Remarks for the user, which do not refuse the run.
        first_requests: The tokens that each arm starts with, by its label.
        definitions: What each arm tells the model about its tool, by its label.
        free: The model costs nothing.
        context_window: How many tokens fit the model's context, if that is known.
        knows_model: Whether the agent has an entry for the model, if that is known.
        code_mode: Whether the model calls its tools from code.
    """

    name: str
    version: str | None = None
    model: str = ""
    deny_rules: bool = False
    tool_search: bool = True
    offers: Mapping[str, AvailableTools] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    first_requests: Mapping[str, FirstRequest] = field(default_factory=dict)
    footprints: Mapping[str, "Footprint"] = field(default_factory=dict)
    free: bool = False
    context_window: int | None = None
    definitions: Mapping[str, list[Definition]] = field(default_factory=dict)
    knows_model: bool | None = None
    code_mode: bool | None = None

    def record(self, prices: Mapping[str, Price]) -> Agent:
        """Return the agent as a run stores it."""
        return Agent(
            name=self.name,
            version=self.version,
            model=self.model,
            prices=dict(prices),
            free=self.free,
            context_window=self.context_window,
            knows_model=self.knows_model,
            code_mode=self.code_mode,
            bytes_per_token=bytes_per_token(self.model),
        )
