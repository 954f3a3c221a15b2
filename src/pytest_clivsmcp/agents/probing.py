"""Inspecting each arm before a run: the tools that the agent has in it, its faults and its sizes.

A probe starts the agent as a trial does, but against a scripted model on loopback, so it is free.
Sizes are differences between the first requests of an arm and of that arm with parts left out, so
a part is found wherever the agent puts it. An arm is "bare" without its servers, its skill and its
instructions.
"""

import dataclasses
import difflib
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .._util.text import one_line
from ..config.arm import with_cheat_sheet
from ..config.servers import safe_name
from ..model.script import Action, Repeat, Reply, Script
from ..model.usage import RequestSize, estimate_text
from ..records.base import SetupError, read_user_file
from ..records.result import FirstRequest
from ..records.tools import Definition
from ..records.transcript import AvailableTools, ToolCall, Transcript
from ..sandbox.copies import copy_task_files_for_servers, new_trial_folder
from ..sandbox.prepared_arm import ArmEnvironment, PreparedArm
from ..sandbox.process import AgentExit
from ..sandbox.skills import unread_notice, without_fork
from ..scoring.surface import delivery_faults
from ..store.redaction import Redactor
from . import ollama
from .commands import command_fault, run_setup_command
from .definitions import cli_definitions, mcp_definitions, names_only, placeholder_size
from .launch import Launch, Preparation, Readiness
from .mcp_client import Listing, TappedLaunch, dropped_tools, outdated_skill_notice
from .services import services_for

_PROMPT = "Reply with one word."
_TIMEOUT_SECONDS = 90
_MAX_LINES = 10_000
_PROBES_AT_ONCE = 4
# Past this many characters, we have the agent load a tool's schema or a skill, to see if it is cut.
_LONG_DESCRIPTION = 1000
_LONG_SKILL = 4000

Run = Callable[[Launch], AgentExit]
Parse = Callable[[Iterable[str]], Transcript | None]


@dataclass(frozen=True)
class RequestParts:
    """The parts of a first request, in estimated tokens. They add up to `total`.

    These fields and those of `Footprint` are keys of `clivsmcp footprint --json`.

    Attributes:
        other_context: Whatever else the agent sends with no tool under test.
        mcp_tools: The schema of each MCP tool, or what stands for it while it is held back.
        mcp_notes: The servers' instructions, and the agent's notes about them.
        instructions: The arm's project instructions, with the agent's words around them.
        own: The part of the total that the tool under test brings.
    """

    system_prompt: int
    built_in_tools: dict[str, int]
    other_context: int
    mcp_tools: dict[str, int]
    mcp_notes: int
    skill_listing: int
    instructions: int
    cheat_sheet: int
    total: int
    own: int


@dataclass(frozen=True)
class Footprint:
    """What one arm costs before any work.

    Attributes:
        tool_search: Whether the arm, as it is configured, loads MCP schemas on demand.
        tool_search_on, tool_search_off: Its first request. With no servers, or with an agent
            that has no tool search, one of the two is None.
        skill_body: The estimated tokens that loading the skill adds.
    """

    tool_search: bool
    tool_search_on: RequestParts | None
    tool_search_off: RequestParts | None
    skill_body: int


def probe_arms(
    preparation: Preparation,
    run: Run,
    parse: Parse,
    readiness: Readiness,
    *,
    lists_held_back_tools: bool = True,
) -> Readiness:
    """Probe every arm, and return `readiness` with each arm's tools, faults and sizes added.

    With tool search on, an agent holds the schemas of MCP tools back. If it does not even list
    those tools, pass `lists_held_back_tools=False`, and they are checked with tool search off.
    """
    probes = {
        arm.label: _ArmProbe(preparation, arm, run, parse, can_search=readiness.tool_search)
        for arm in preparation.prepared_arms
    }
    # Arms that are alike when bare share one start. An arm that is bare already needs no second.
    bare_probes: dict[str, _ArmProbe] = {}
    for each in sorted(probes.values(), key=lambda each: not each.is_bare):
        bare_probes.setdefault(each.bare_key, each)

    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        pending = pool.map(lambda each: each.inspect(lists_held_back_tools), probes.values())
        list(pool.map(_ArmProbe.start_bare, [p for p in bare_probes.values() if not p.is_bare]))
        inspections = dict(zip(probes, pending, strict=True))
        faults = {label: found.fault for label, found in inspections.items() if found.fault}
        footprints = {}
        if preparation.measures_footprints and not faults:
            measured = pool.map(_ArmProbe.measure_footprint, probes.values())
            footprints = dict(zip(probes, measured, strict=True))

    tools_by_arm = {}
    first_requests = {}
    notices = list(readiness.notices)
    stated_version = None
    knows_model = readiness.knows_model
    for label, found in inspections.items():
        if found.available_tools is not None:
            tools_by_arm[label] = found.available_tools
            stated_version = stated_version or found.available_tools.version
        if found.notice:
            notices.append(f"arm {label}: {found.notice}")
        bare = bare_probes[probes[label].bare_key].start_bare()
        if bare.first:
            first_requests[label] = probes[label].split_first_request(found.start.first, bare.first)
        for start in (found.start, bare):
            if knows_model is None:
                knows_model = start.knows_model
    readiness = dataclasses.replace(
        readiness,
        version=stated_version or readiness.version,
        model=preparation.model,
        knows_model=knows_model,
        offers=tools_by_arm,
        faults=faults,
        notices=notices,
        definitions={label: found.definitions for label, found in inspections.items()},
        first_requests=first_requests,
        footprints=footprints,
    )
    return ollama.check_model(preparation, readiness)


@contextmanager
def probe(preparation: Preparation, prepared_arm: PreparedArm) -> Iterator[Launch]:
    """Set an arm up in a temporary folder, and yield a free launch.

    No fixture runs for a probe, so the arm's `probe_env` stands in for their variables.
    """
    servers = prepared_arm.all_servers
    if prepared_arm.arm.is_bridged and any(map(prepared_arm.is_served_by_a_fixture, servers)):
        # The bridge has nothing to connect to until a trial.
        prepared_arm = prepared_arm.with_arm_keys(config=None)
    folder = new_trial_folder(prepared_arm, preparation.owner)
    try:
        copy_task_files_for_servers(prepared_arm, folder)
        launch = Launch(
            prepared_arm,
            folder,
            agent=preparation.agent,
            prompt=_PROMPT,
            model=preparation.model,
            bytes_per_token=preparation.bytes_per_token,
            mode="rehearsal",
            timeout=_TIMEOUT_SECONDS,
            executable=preparation.executable,
            trial_env=prepared_arm.arm.probe_env,
        )
        run_setup_command(launch)
        with services_for(launch) as services:
            yield services.launch
    finally:
        folder.close()


@dataclass(frozen=True)
class _Start:
    """What one start of the agent showed."""

    ending: AgentExit = field(default_factory=lambda: AgentExit(code=None))
    transcript: Transcript = field(default_factory=Transcript)
    requests: list[RequestSize] = field(default_factory=list)

    @property
    def first(self) -> RequestSize | None:
        return self.requests[0] if self.requests else None

    @property
    def last(self) -> RequestSize | None:
        return self.requests[-1] if self.requests else None

    @property
    def knows_model(self) -> bool | None:
        """An agent has a price only for a model that it knows."""
        if self.transcript.ending != "completed":
            return None
        return self.transcript.cost_usd is not None


@dataclass
class _Inspection:
    """What is known of one arm. A fault refuses the run, and a notice is only printed.

    Attributes:
        start: It is empty unless the agent started with the whole arm.
        request_with_skill: The request after a long skill was loaded.
    """

    available_tools: AvailableTools | None = None
    fault: str | None = None
    notice: str | None = None
    start: _Start = field(default_factory=_Start)
    request_with_skill: RequestSize | None = None
    listings: Mapping[str, Listing] = field(default_factory=dict)
    definitions: list[Definition] = field(default_factory=list)


class _ArmProbe:
    """Starts the agent with one arm, whole or with parts left out. No start is made twice."""

    def __init__(
        self,
        preparation: Preparation,
        prepared_arm: PreparedArm,
        run: Run,
        parse: Parse,
        *,
        can_search: bool,
    ) -> None:
        self._preparation = preparation
        self._prepared_arm = prepared_arm
        self._arm = prepared_arm.arm
        self._run = run
        self._parse = parse
        self._can_search = can_search
        self._rate = preparation.bytes_per_token
        self._sheet_tokens = estimate_text(with_cheat_sheet("", self._arm), self._rate)
        self._starts: dict[tuple[object, ...], _Start] = {}
        self.is_bare = not any(_parts_of(prepared_arm))
        # This is the same for arms that make the same first request when they are bare.
        self.bare_key = self._arm.model_dump_json(
            include={"tools", "has_default_tools", "tool_search", "setup"}
        )

    def inspect(self, lists_held_back_tools: bool) -> _Inspection:
        """Check the arm, and describe all that it tells the model about its tool."""
        prepared_arm = self._prepared_arm
        wants_search = bool(prepared_arm.servers) and self._arm.tool_search
        holds_back = wants_search and self._can_search
        if wants_search and not lists_held_back_tools:
            found = self._check(prepared_arm.with_arm_keys(tool_search=False))
            with_schemas = found.start.first
            found.start = self._start(prepared_arm)
        else:
            found = self._check(prepared_arm)
            with_schemas = found.start.first
            if holds_back and found.available_tools and _has_a_long_description(found.listings):
                script = _loading_every_schema(found.available_tools)
                with_schemas = self._start(prepared_arm, script).last

        surface, first = prepared_arm.surface, found.start.first
        definitions = mcp_definitions(
            surface, found.listings, first, with_schemas, self._rate, holds_back=holds_back
        )
        if not definitions and found.available_tools is not None:
            definitions = names_only(found.available_tools, surface)
        definitions += cli_definitions(prepared_arm, first, self._rate, found.request_with_skill)
        # These quote the tool. They are stored, and printed where CI keeps them.
        redactor = Redactor(ArmEnvironment(prepared_arm, self._arm.probe_env).secrets())
        found.definitions = redactor.definitions(definitions)
        found.fault = found.fault and redactor.credentials(found.fault)
        return found

    def _check(self, prepared_arm: PreparedArm) -> _Inspection:
        """Start the agent, and compare the tools that it has with the arm's."""
        try:
            with probe(self._preparation, prepared_arm) as launch:
                if fault := command_fault(launch):
                    return _Inspection(fault=fault)
                skill_notice = outdated_skill_notice(launch)
                unread = unread_notice(launch.workdir)
                script = _loading_the_skill if _may_show_a_cut_skill(launch) else None
                tapped = TappedLaunch.of(launch)
                start = self._run_agent(tapped, script)
                available_tools = start.transcript.available_tools
                if available_tools is None:
                    stderr = one_line(start.ending.stderr.strip(), 300) or "it said nothing"
                    fault = f"{launch.agent} did not start (exit {start.ending.code}): {stderr}"
                    return _Inspection(fault=fault)
                refusals = launch.advice_on_refusals()
                listings = tapped.listings(available_tools)
                server_faults = list(dropped_tools(tapped, listings, available_tools))
                server_faults += tapped.revision_faults(available_tools)
        except SetupError as error:
            return _Inspection(fault=str(error))
        self._starts[_key_of(prepared_arm, script)] = start

        servers = prepared_arm.servers
        down = [name for name in servers if available_tools.servers.get(name) != "connected"]
        if down and all(map(prepared_arm.is_served_by_a_fixture, down)):
            notice = f"{', '.join(down)} can be reached only in a trial, so it is checked then"
            return _Inspection(available_tools, notice=notice, listings=listings)

        faults = delivery_faults(
            available_tools, prepared_arm.surface, tool_search=prepared_arm.arm.tool_search
        )
        fault = "; ".join(server_faults) or start.ending.error or "; ".join(faults) or None
        empty = [name for name, listing in listings.items() if not listing.tools]
        if down and refusals:
            fault = f"{fault}; {refusals}"
        elif not server_faults and any(servers[name].command for name in down + empty):
            fault = (
                f"{fault}; if it needs something in its working folder, make that in `setup`, "
                "or name its project in `workspace`"
            )
            if empty and prepared_arm.is_confined:
                fault += "; if it needs a file that confinement hides, add its folder to `expose`"
        first_notice = skill_notice or _notice_on_tools(prepared_arm, available_tools) or refusals
        return _Inspection(
            available_tools,
            fault=fault,
            notice="; ".join(filter(None, [first_notice, unread])) or None,
            start=start,
            request_with_skill=start.last if script and len(start.requests) > 1 else None,
            listings=listings,
        )

    def split_first_request(self, whole: RequestSize | None, bare: RequestSize) -> FirstRequest:
        """Split the tokens between the agent and the tool. Our prompt belongs to neither."""
        return FirstRequest(
            agent=bare.total - sum(bare.tools.values()) - estimate_text(_PROMPT, self._rate),
            built_in_tools=bare.tools,
            tool=whole.total - bare.total + self._sheet_tokens if whole else None,
        )

    def measure_footprint(self) -> Footprint:
        """Raise `SetupError` if the agent fails in any of the starts that this takes."""
        has_servers = bool(self._prepared_arm.servers)
        uses_search = self._can_search and self._arm.tool_search
        could_search = self._can_search and has_servers and "ToolSearch" in self._arm.tools
        search_on = search_off = None
        if uses_search or could_search:
            search_on = self._measure_parts(tool_search=True)
        if has_servers or not uses_search:
            search_off = self._measure_parts(tool_search=False)
        return Footprint(uses_search, search_on, search_off, self._measure_skill_body(uses_search))

    def _measure_parts(self, *, tool_search: bool) -> RequestParts:
        bare = self._requests(self._with_only(tool_search))[0]
        with_servers = self._requests(self._with_only(tool_search, "config"))[0]
        with_skill = self._requests(self._with_only(tool_search, "config", "skill"))[0]
        whole = self._requests(self._with_only(tool_search, "config", "skill", "instructions"))[0]

        mcp_tools = {}
        if self._prepared_arm.servers:
            # Only a request without tool search is sure to have every MCP tool in it.
            for name in self._requests(self._with_only(False, "config"))[0].tools:
                if name.startswith("mcp__"):
                    placeholder = placeholder_size(name, with_servers, self._rate)
                    mcp_tools[name] = with_servers.tools.get(name, placeholder)
        built_in = {}
        for name, size in with_servers.tools.items():
            if name not in mcp_tools:
                # Codex writes the servers' instructions into a tool of its own. They are notes.
                built_in[name] = bare.tools.get(name, size)
        bare_tools = sum(bare.tools.values())
        # Servers can make the agent add tools of its own, such as the search tool.
        added_tools = sum(built_in.values()) - bare_tools
        return RequestParts(
            system_prompt=bare.system,
            built_in_tools=built_in,
            other_context=bare.total - bare.system - bare_tools,
            mcp_tools=mcp_tools,
            mcp_notes=with_servers.total - bare.total - added_tools - sum(mcp_tools.values()),
            skill_listing=with_skill.total - with_servers.total,
            instructions=whole.total - with_skill.total,
            cheat_sheet=self._sheet_tokens,
            total=whole.total + self._sheet_tokens,
            own=whole.total - bare.total - added_tools + self._sheet_tokens,
        )

    def _measure_skill_body(self, tool_search: bool) -> int:
        folder = self._prepared_arm.skill_folder
        if folder is None:
            return 0
        text = read_user_file(folder / "SKILL.md")
        if without_fork(text) == text:
            requests = self._requests(self._with_only(tool_search, "config", "skill"))
        else:  # load a copy into the agent's own conversation, where its size can be seen
            with tempfile.TemporaryDirectory() as scratch:
                copy = Path(scratch, folder.name)
                shutil.copytree(folder, copy, copy_function=shutil.copyfile)
                copy.chmod(0o700)
                (copy / "SKILL.md").write_text(without_fork(text), "utf-8")
                inline = self._prepared_arm.with_arm_keys(tool_search=tool_search, skill=str(copy))
                requests = self._requests(inline)
        # The skill is loaded last, after any search for the servers' tools.
        return requests[-1].total - requests[-2].total if len(requests) > 1 else 0

    def _with_only(self, tool_search: bool, *kept: str) -> PreparedArm:
        """Leave out those of the arm's `config`, `skill` and `instructions` that are not kept."""
        left_out = {key: None for key in ("config", "skill", "instructions") if key not in kept}
        if not self._prepared_arm.servers:  # a twin's server is not the agent's
            left_out["config"] = None
        return self._prepared_arm.with_arm_keys(tool_search=tool_search, **left_out)

    def _requests(self, prepared_arm: PreparedArm) -> list[RequestSize]:
        """Return the requests up to the one after the skill is loaded, or raise `SetupError`."""
        script = _loading_the_skill if any(_parts_of(prepared_arm)) else None
        start = self._start(prepared_arm, script)
        fault = start.ending.error or start.transcript.error
        if fault or not start.requests:
            fault = fault or "the agent sent no request"
            raise SetupError(f"arm {prepared_arm.label} cannot be measured: {fault}")
        return start.requests

    def start_bare(self) -> _Start:
        return self._start(self._with_only(self._arm.tool_search))

    def _start(self, prepared_arm: PreparedArm, script: Script | None = None) -> _Start:
        key = _key_of(prepared_arm, script)
        if key not in self._starts:
            try:
                with probe(self._preparation, prepared_arm) as launch:
                    self._starts[key] = self._run_agent(launch, script)
            except SetupError as error:
                self._starts[key] = _Start(AgentExit(code=None, error=str(error)))
        return self._starts[key]

    def _run_agent(self, launch: Launch, script: Script | None) -> _Start:
        lines: list[str] = []
        requests: list[RequestSize] = []

        def record(line: str) -> bool:
            lines.append(line)
            return len(lines) < _MAX_LINES

        ending = self._run(
            dataclasses.replace(launch, script=script, record=record, on_request=requests.append)
        )
        return _Start(ending, self._parse(lines) or Transcript(), requests)


def _parts_of(prepared_arm: PreparedArm) -> tuple[object, ...]:
    return bool(prepared_arm.servers), prepared_arm.skill_folder, prepared_arm.instructions


def _key_of(prepared_arm: PreparedArm, script: Script | None) -> tuple[object, ...]:
    """Return all that can differ between two starts with one arm."""
    return *_parts_of(prepared_arm), prepared_arm.arm.tool_search, script


def _loading_the_skill(prompt: str, arm: str) -> Generator[Action, Reply, str]:
    """A script that does nothing. A rehearsal loads the arm's skill before it plays any script."""
    yield from ()
    return "Done."


def _may_show_a_cut_skill(launch: Launch) -> bool:
    """Whether to load the arm's skill, to see if the agent cuts it."""
    if launch.skill_folder is None:
        return False
    text = read_user_file(launch.skill_folder / "SKILL.md")
    # Claude Code would run such a skill's commands, or send its text to another conversation.
    is_active = bool(launch.surface.skill_commands) or without_fork(text) != text
    return len(text) >= _LONG_SKILL and not (is_active and launch.agent == "claude")


def _has_a_long_description(listings: Mapping[str, Listing]) -> bool:
    tools = [tool for listing in listings.values() for tool in listing.tools]
    return any(len(str(tool.get("description"))) > _LONG_DESCRIPTION for tool in tools)


def _loading_every_schema(available_tools: AvailableTools) -> Script:
    """Return a script that searches for all the MCP tools, which shows more of a description."""
    names = ",".join(name for name in available_tools.tools if name.startswith("mcp__"))

    def script(prompt: str, arm: str) -> Generator[Action, Reply, str]:
        yield Repeat(ToolCall(name="ToolSearch", input={"query": f"select:{names}"}))
        return "Done."

    return script


def _notice_on_tools(prepared_arm: PreparedArm, available_tools: AvailableTools) -> str | None:
    """Describe the first thing about the arm's tools that the user may not have intended."""
    arm = prepared_arm.arm
    tools = available_tools.tools
    short_names = [tool.rpartition("__")[2] for tool in tools if tool.startswith("mcp__")]
    for entry in arm.forbid:
        is_a_command = " " in entry
        if is_a_command or safe_name(entry) in (*short_names, *tools):
            continue
        if nearest := difflib.get_close_matches(entry, short_names, n=1):
            return f"`forbid` has {entry}: is {nearest[0]} meant?"
    if arm.has_default_tools:  # whatever the agent comes with is the same in every arm
        return None
    own_skill = prepared_arm.surface.skill
    other_skills = [skill for skill in available_tools.skills if skill != own_skill]
    if other_skills and "Skill" in tools:
        return f"other skills add to its tokens: {', '.join(other_skills)}"
    # These are among every arm's default tools, so the user did not ask for them.
    asked_for = set(arm.tools) - {"ToolSearch", "Read"}
    lacking = [tool for tool in available_tools.lacking if tool in asked_for]
    if lacking:
        return f"this agent has nothing like {', '.join(lacking)}"
    return None
