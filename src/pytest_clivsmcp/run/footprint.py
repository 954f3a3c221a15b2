"""What an arm puts in front of the model before any work.

The real agent is started with the whole arm, and then without its instructions, its skill and its
servers, one after another. Each part is a difference between the first requests, so it is found
wherever the agent puts it.

The field names of `FirstRequestParts` and `Footprint` are keys in the output of
`clivsmcp footprint --json`.
"""

import dataclasses
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..agents.definitions import only_the_skill
from ..agents.hooks import Hooks
from ..agents.launch import Preparation, Readiness
from ..agents.probing import probe
from ..agents.rehearsal.usage import RequestSize, estimate_text
from ..analysis.definitions import cuts_in
from ..config.arm import with_cheat_sheet
from ..records.base import SetupError, read_user_file
from ..records.tools import Definition
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.skills import without_fork


@dataclass(frozen=True)
class FirstRequestParts:
    """The parts of the first request, in estimated tokens. They add up to `total`.

    Attributes:
        built_in_tools: The schema of each of the agent's own tools.
        other_context: Whatever else the agent sends with no tool under test.
        mcp_tools: The schema of each MCP tool, or what stands for it while it is held back.
        mcp_notes: The servers' instructions, and the agent's notes about them.
        skill_listing: What tells the model that the skill exists.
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
    """What one arm costs before any work, in estimated tokens.

    Attributes:
        tool_search: Whether the arm, as it is configured, loads MCP schemas on demand.
        tool_search_on: The first request with tool search.
        tool_search_off: The first request without it. An arm with no servers has only one of
            these two: the one that it is configured for.
        skill_body: What loading the skill adds.
        cuts: What the agent keeps from the model, in words.
        cut_tokens: The size of that.
        own_loaded: All that the tool can bring as it is written: every schema, the skill's body,
            and what the agent cuts.
    """

    arm: str
    tool_search: bool
    tool_search_on: FirstRequestParts | None
    tool_search_off: FirstRequestParts | None
    skill_body: int
    cuts: list[str]
    cut_tokens: int
    own_loaded: int


def measure_footprint(
    preparation: Preparation, hooks: Hooks, prepared_arm: PreparedArm, readiness: Readiness
) -> Footprint:
    """Measure an arm."""
    can_search = readiness.tool_search
    arm = prepared_arm.arm
    meter = _RequestMeter(preparation, hooks, prepared_arm)
    uses_search = can_search and arm.tool_search
    could_use_search = can_search and meter.has_servers and "ToolSearch" in arm.tools

    search_on = None
    if uses_search or could_use_search:
        search_on = meter.measure_start(tool_search=True)
    search_off = None
    if meter.has_servers or not uses_search:
        search_off = meter.measure_start(tool_search=False)
    skill_body = meter.measure_skill_body(tool_search=uses_search)
    largest_own = max(start.own for start in (search_on, search_off) if start)
    definitions = readiness.definitions.get(prepared_arm.label, [])
    cut_tokens = sum(_tokens_cut(each, preparation.bytes_per_token) for each in definitions)
    if uses_search and search_off:
        # An agent can pass on more of a long description once a search has loaded it.
        searched_for = sum(each.loaded_tokens for each in definitions if each.kind == "mcp")
        largest_own += max(0, searched_for - sum(search_off.mcp_tools.values()))
    return Footprint(
        arm=prepared_arm.label,
        tool_search=uses_search,
        tool_search_on=search_on,
        tool_search_off=search_off,
        skill_body=skill_body,
        cuts=[cut for definition in definitions for cut in cuts_in(definition)],
        cut_tokens=cut_tokens,
        own_loaded=largest_own + skill_body + cut_tokens,
    )


def _tokens_cut(definition: Definition, rate: float) -> int:
    tokens = 0.0
    if definition.cut_at is not None:
        tokens += estimate_text(definition.description[definition.cut_at :], rate)
    if definition.text_cut:
        share = definition.text_cut / len(definition.text)
        tokens += share * estimate_text(definition.text, rate)
    return round(tokens)


class _RequestMeter:
    """Starts the agent with parts of one arm left out, and compares its requests."""

    def __init__(self, preparation: Preparation, hooks: Hooks, prepared_arm: PreparedArm) -> None:
        self._preparation = preparation
        self._rate = preparation.bytes_per_token
        self._hooks = hooks
        self._prepared_arm = prepared_arm
        self.has_servers = bool(prepared_arm.servers)
        self._has_skill = bool(prepared_arm.surface.skill)
        self._has_instructions = bool(prepared_arm.instructions)
        # Starting an agent is slow, so each variant of the arm is started only once.
        self._requests_by_variant: dict[tuple[bool, ...], list[RequestSize]] = {}

    def measure_start(self, *, tool_search: bool) -> FirstRequestParts:
        """Split the arm's first request into its parts."""
        bare = self._requests(tool_search, servers=False, skill=False)[0]
        with_servers = self._requests(tool_search, servers=self.has_servers, skill=False)[0]
        parts = {"servers": self.has_servers, "skill": self._has_skill}
        with_skill = self._requests(tool_search, **parts)[0]
        whole = self._requests(tool_search, **parts, instructions=self._has_instructions)[0]
        # Only a request without tool search is sure to have every MCP tool in it.
        with_all_schemas = bare
        if self.has_servers:
            with_all_schemas = self._requests(tool_search=False, servers=True, skill=False)[0]

        mcp_tools = {}
        for name in with_all_schemas.tools:
            if name.startswith("mcp__"):
                mcp_tools[name] = _size_of_tool(name, with_servers, self._rate)
        built_in = {}
        for name, size in with_servers.tools.items():
            if name not in mcp_tools:
                # Codex writes the servers' instructions into a tool of its own. They are notes.
                built_in[name] = bare.tools.get(name, size)
        bare_tools_size = sum(bare.tools.values())
        # Servers can make the agent add tools of its own, such as the search tool.
        added_built_in = sum(built_in.values()) - bare_tools_size
        cheat_sheet = estimate_text(with_cheat_sheet("", self._prepared_arm.arm), self._rate)
        return FirstRequestParts(
            system_prompt=bare.system,
            built_in_tools=built_in,
            other_context=bare.total - bare.system - bare_tools_size,
            mcp_tools=mcp_tools,
            mcp_notes=with_servers.total - bare.total - added_built_in - sum(mcp_tools.values()),
            skill_listing=with_skill.total - with_servers.total,
            instructions=whole.total - with_skill.total,
            cheat_sheet=cheat_sheet,
            total=whole.total + cheat_sheet,
            own=whole.total - bare.total - added_built_in + cheat_sheet,
        )

    def measure_skill_body(self, *, tool_search: bool) -> int:
        """Return how much larger the request is once the agent has loaded the skill."""
        folder = self._prepared_arm.skill_folder
        if folder is None:
            return 0
        text = read_user_file(folder / "SKILL.md")
        if without_fork(text) == text:
            requests = self._requests(tool_search, servers=self.has_servers, skill=True)
        else:
            requests = self._requests_without_fork(folder, text, tool_search=tool_search)
        if len(requests) < 2:
            return 0
        # The skill is loaded last, after any search for the servers' tools.
        return requests[-1].total - requests[-2].total

    def _requests_without_fork(
        self, folder: Path, text: str, *, tool_search: bool
    ) -> list[RequestSize]:
        """Load a forked skill into the agent's own conversation, where its size can be seen."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(
                folder, Path(scratch, folder.name), copy_function=shutil.copyfile
            )
            copy.chmod(0o700)
            (copy / "SKILL.md").write_text(without_fork(text), "utf-8")
            inline_arm = self._prepared_arm.with_arm_keys(tool_search=tool_search, skill=str(copy))
            return self._start_agent(inline_arm)

    def _requests(
        self, tool_search: bool, *, servers: bool, skill: bool, instructions: bool = False
    ) -> list[RequestSize]:
        """Return the requests that the agent makes with or without each of these."""
        variant = (tool_search, servers, skill, instructions)
        if variant not in self._requests_by_variant:
            arm = self._prepared_arm.arm
            changed_arm = self._prepared_arm.with_arm_keys(
                tool_search=tool_search,
                config=arm.config if servers else None,
                skill=arm.skill if skill else None,
                instructions=arm.instructions if instructions else None,
            )
            self._requests_by_variant[variant] = self._start_agent(changed_arm)
        return self._requests_by_variant[variant]

    def _start_agent(self, prepared_arm: PreparedArm) -> list[RequestSize]:
        """Run the agent against a scripted model, and return the size of each request."""
        requests: list[RequestSize] = []
        lines: list[str] = []
        with probe(self._preparation, prepared_arm, lines) as launch:
            launch = dataclasses.replace(launch, script=only_the_skill, overhear=requests.append)
            ending = self._hooks.run_agent(launch)
        fault = ending.error or self._hooks.parse(lines).error
        if fault:
            raise SetupError(f"arm {prepared_arm.label} cannot be measured: {fault}")
        if not requests:
            raise SetupError(
                f"arm {prepared_arm.label} cannot be measured: its agent told of no request"
            )
        return requests


def _size_of_tool(name: str, request: RequestSize, rate: float) -> int:
    """Return what an MCP tool takes up in a request."""
    if name in request.tools:
        return request.tools[name]
    if name in request.named:  # its schema is held back, and only its name is listed
        return estimate_text(f"{name}\n", rate)
    return 0
