"""Checking before a run that the agent starts with each arm, and has that arm's tools.

A probe starts the agent as a trial does, but against a scripted model on loopback, so it is free.
"""

import dataclasses
import difflib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from .._util.text import one_line
from ..config.arm import with_cheat_sheet
from ..config.servers import safe_name
from ..model.script import Action, Repeat, Reply, Script
from ..model.usage import RequestSize, estimate_text
from ..records.base import SetupError
from ..records.result import FirstRequest
from ..records.tools import Definition
from ..records.transcript import AvailableTools, ToolCall, Transcript
from ..sandbox.copies import copy_task_files_for_servers, new_trial_folder
from ..sandbox.prepared_arm import ArmEnvironment, PreparedArm
from ..sandbox.process import AgentExit
from ..sandbox.skills import unread_notice
from ..scoring.surface import delivery_faults
from ..store.redaction import Redactor
from . import ollama
from .commands import command_fault, run_setup_command
from .definitions import cli_definitions, loading_a_long_skill, mcp_definitions, names_only
from .launch import Launch, Preparation, Readiness
from .mcp_client import Listing, TappedLaunch, dropped_tools, outdated_skill_notice
from .services import services_for

# Splitting the tokens of each arm's first request between the agent and the tool under test.
#
# The tool's part is what the arm sends beyond its bare form: the same arm without its MCP servers,
# its skill and its instructions.


def bare_arms_to_start(prepared_arms: Sequence[PreparedArm]) -> dict[str, PreparedArm]:
    """Return the bare forms that need a start of their own, by a key that equal ones share.

    None is needed where one of the arms is that bare form already.
    """
    started_anyway = set()
    for prepared_arm in prepared_arms:
        if _is_bare(prepared_arm):
            started_anyway.add(_bare_key(prepared_arm))
    bare_arms = {}
    for prepared_arm in prepared_arms:
        key = _bare_key(prepared_arm)
        if key not in started_anyway:
            bare_arms[key] = prepared_arm.with_arm_keys(config=None, skill=None, instructions=None)
    return bare_arms


def split_first_requests(
    prepared_arms: Sequence[PreparedArm],
    requests: Mapping[str, RequestSize | None],
    bare_requests: Mapping[str, RequestSize | None],
    prompt: str,
    rate: float,
) -> dict[str, FirstRequest]:
    """Return each arm's first request in parts, by the arm's label.

    `requests` is keyed by label too, and `bare_requests` by the keys of `bare_arms_to_start`.
    The tokens of `prompt`, which every start was given, belong to no part.
    """
    all_bare_requests = dict(bare_requests)
    for prepared_arm in prepared_arms:
        if _is_bare(prepared_arm):
            all_bare_requests[_bare_key(prepared_arm)] = requests[prepared_arm.label]

    first_requests = {}
    for prepared_arm in prepared_arms:
        request = requests[prepared_arm.label]
        bare_request = all_bare_requests[_bare_key(prepared_arm)]
        if bare_request is None:
            continue
        tool_tokens = None
        if request is not None:
            sheet_tokens = estimate_text(with_cheat_sheet("", prepared_arm.arm), rate)
            tool_tokens = request.total - bare_request.total + sheet_tokens
        built_in_tokens = sum(bare_request.tools.values())
        first_requests[prepared_arm.label] = FirstRequest(
            agent=bare_request.total - built_in_tokens - estimate_text(prompt, rate),
            built_in_tools=bare_request.tools,
            tool=tool_tokens,
        )
    return first_requests


def _is_bare(prepared_arm: PreparedArm) -> bool:
    return not (prepared_arm.servers or prepared_arm.surface.skill or prepared_arm.instructions)


def _bare_key(prepared_arm: PreparedArm) -> str:
    """Return a key that is the same for arms whose bare forms make the same first request."""
    return prepared_arm.arm.model_dump_json(
        include={"tools", "has_default_tools", "tool_search", "setup"}
    )


Run = Callable[[Launch], AgentExit]
Parse = Callable[[Iterable[str]], Transcript | None]

_PROMPT = "Reply with one word."
_TIMEOUT_SECONDS = 90
_MAX_LINES = 10_000
_PROBES_AT_ONCE = 4
# A description of more characters than this is worth a further probe, to see if it is cut.
_LONG_DESCRIPTION = 1000


@dataclass(frozen=True)
class _Finding:
    """What the probe of one arm showed. A fault refuses the run, and a notice is only printed."""

    available_tools: AvailableTools | None = None
    fault: str | None = None
    notice: str | None = None
    request: RequestSize | None = None
    request_with_skill: RequestSize | None = None
    listings: Mapping[str, Listing] = field(default_factory=dict)
    definitions: list[Definition] = field(default_factory=list)
    knows_model: bool | None = None


@contextmanager
def probe(
    preparation: Preparation, prepared_arm: PreparedArm, lines: list[str]
) -> Iterator[Launch]:
    """Set an arm up in a temporary folder, and yield a free launch that records to `lines`.

    No fixture runs for a probe, so the arm's `probe_env` stands in for their variables.
    """

    def record(line: str) -> bool:
        lines.append(line)
        return len(lines) < _MAX_LINES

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
            record=record,
            trial_env=prepared_arm.arm.probe_env,
        )
        run_setup_command(launch)
        with services_for(launch) as services:
            yield services.launch
    finally:
        folder.close()


def probe_arms(
    preparation: Preparation,
    run: Run,
    parse: Parse,
    readiness: Readiness,
    *,
    lists_held_back_tools: bool = True,
) -> Readiness:
    """Probe every arm, and return `readiness` completed with what the probes showed.

    With tool search on, an agent holds the schemas of MCP tools back. If it does not even list
    those tools, pass `lists_held_back_tools=False`, and they are checked with tool search off.
    """
    prepared_arms = preparation.prepared_arms
    rate = preparation.bytes_per_token

    def examine(prepared_arm: PreparedArm) -> _Finding:
        """Probe one arm. If that needs tool search off, measure its first request with it on."""
        holds_tools_back = bool(prepared_arm.servers) and prepared_arm.arm.tool_search
        holds_back = holds_tools_back and readiness.tool_search
        if holds_tools_back and not lists_held_back_tools:
            without_search = prepared_arm.with_arm_keys(tool_search=False)
            finding = _examine(preparation, without_search, run, parse)
            full_request = finding.request
            first_request = _start(preparation, prepared_arm, run, parse).request
            finding = dataclasses.replace(finding, request=first_request)
        else:
            finding = _examine(preparation, prepared_arm, run, parse)
            full_request = finding.request
            if holds_back and _has_a_long_description(finding):
                script = _loading_every_schema(finding)
                full_request = _start(preparation, prepared_arm, run, parse, script).request
        definitions = _definitions(prepared_arm, finding, full_request, rate, holds_back=holds_back)
        return _redacted(dataclasses.replace(finding, definitions=definitions), prepared_arm)

    with ThreadPoolExecutor(max_workers=_PROBES_AT_ONCE) as pool:
        pending_findings = pool.map(examine, prepared_arms)
        bare_futures = {}
        for key, bare_arm in bare_arms_to_start(prepared_arms).items():
            bare_futures[key] = pool.submit(_start, preparation, bare_arm, run, parse)
        labels = [prepared_arm.label for prepared_arm in prepared_arms]
        findings = dict(zip(labels, pending_findings, strict=True))
    bare_findings = {key: future.result() for key, future in bare_futures.items()}
    if readiness.knows_model is None:
        knows_model = _knows_model([*findings.values(), *bare_findings.values()])
        readiness = dataclasses.replace(readiness, knows_model=knows_model)

    bare_requests = {key: finding.request for key, finding in bare_findings.items()}
    requests = {label: finding.request for label, finding in findings.items()}
    readiness = dataclasses.replace(
        _with_findings(readiness, findings),
        model=preparation.model,
        first_requests=split_first_requests(prepared_arms, requests, bare_requests, _PROMPT, rate),
    )
    return ollama.check_model(preparation, readiness)


def _knows_model(findings: Iterable[_Finding]) -> bool | None:
    """Ask the first probe that got as far as the model's reply."""
    for finding in findings:
        if finding.knows_model is not None:
            return finding.knows_model
    return None


def _has_priced(transcript: Transcript | None) -> bool | None:
    """Say whether the agent had a price for the model, which it has only for one that it knows."""
    if transcript is None or transcript.ending != "completed":
        return None
    return transcript.cost_usd is not None


def _has_a_long_description(finding: _Finding) -> bool:
    """Say whether any of the arm's MCP tools has a description that the agent might cut."""
    for listing in finding.listings.values():
        if any(len(str(tool.get("description"))) > _LONG_DESCRIPTION for tool in listing.tools):
            return True
    return False


def _loading_every_schema(finding: _Finding) -> Script:
    """Return a script that searches for all the MCP tools, which shows more of a description."""
    assert finding.available_tools
    names = ",".join(name for name in finding.available_tools.tools if name.startswith("mcp__"))

    def script(prompt: str, arm: str) -> Generator[Action, Reply, str]:
        yield Repeat(ToolCall(name="ToolSearch", input={"query": f"select:{names}"}))
        return "Done."

    return script


def _definitions(
    prepared_arm: PreparedArm,
    finding: _Finding,
    full_request: RequestSize | None,
    rate: float,
    *,
    holds_back: bool,
) -> list[Definition]:
    """Describe all that the arm tells the model about its tool."""
    surface = prepared_arm.surface
    request = finding.request
    definitions = mcp_definitions(
        surface, finding.listings, request, full_request, rate, holds_back=holds_back
    )
    if not definitions and finding.available_tools is not None:
        definitions = names_only(finding.available_tools, surface)
    return definitions + cli_definitions(prepared_arm, request, rate, finding.request_with_skill)


def _redacted(finding: _Finding, prepared_arm: PreparedArm) -> _Finding:
    """Remove secrets from what quotes the tool. It is stored, and printed where CI keeps it."""
    redactor = Redactor(ArmEnvironment(prepared_arm, prepared_arm.arm.probe_env).secrets())
    return dataclasses.replace(
        finding,
        fault=finding.fault and redactor.credentials(finding.fault),
        definitions=redactor.definitions(finding.definitions),
    )


def _with_findings(readiness: Readiness, findings: Mapping[str, _Finding]) -> Readiness:
    """Add each arm's tools, fault and notice. A version that the agent states replaces ours."""
    tools_by_arm = {}
    faults = {}
    notices = list(readiness.notices)
    stated_version = None
    for label, finding in findings.items():
        if finding.available_tools is not None:
            tools_by_arm[label] = finding.available_tools
            stated_version = stated_version or finding.available_tools.version
        if finding.fault:
            faults[label] = finding.fault
        if finding.notice:
            notices.append(f"arm {label}: {finding.notice}")
    return dataclasses.replace(
        readiness,
        version=stated_version or readiness.version,
        available_tools=tools_by_arm,
        definitions={label: finding.definitions for label, finding in findings.items()},
        faults=faults,
        notices=notices,
    )


def _start(
    preparation: Preparation,
    prepared_arm: PreparedArm,
    run: Run,
    parse: Parse,
    script: Script | None = None,
) -> _Finding:
    """Start the agent to see its request: the first, or the one after a script. Seek no fault."""
    lines: list[str] = []
    requests: list[RequestSize] = []
    with suppress(SetupError), probe(preparation, prepared_arm, lines) as launch:
        run(dataclasses.replace(launch, script=script, on_request=requests.append))
    if not requests:
        return _Finding()
    request = requests[-1] if script else requests[0]
    return _Finding(request=request, knows_model=_has_priced(parse(lines)))


def _examine(
    preparation: Preparation, prepared_arm: PreparedArm, run: Run, parse: Parse
) -> _Finding:
    """Start the agent with one arm, and compare the tools that it has with the arm's."""
    lines: list[str] = []
    requests: list[RequestSize] = []
    try:
        with probe(preparation, prepared_arm, lines) as launch:
            fault = command_fault(launch)
            if fault:
                return _Finding(fault=fault)
            skill_notice = outdated_skill_notice(launch)
            unread = unread_notice(launch.workdir)
            launch = dataclasses.replace(launch, script=loading_a_long_skill(launch))
            tapped = TappedLaunch.of(dataclasses.replace(launch, on_request=requests.append))
            ending = run(tapped)
            transcript = parse(lines)
            refusals = launch.advice_on_refusals()
            listings = {}
            server_faults = []
            if transcript is not None and transcript.available_tools is not None:
                listings = tapped.listings(transcript.available_tools)
                server_faults = list(dropped_tools(tapped, listings, transcript.available_tools))
                server_faults += tapped.revision_faults(transcript.available_tools)
    except SetupError as error:
        return _Finding(fault=str(error))

    if transcript is None or transcript.available_tools is None:
        stderr = one_line(ending.stderr.strip(), 300) or "it said nothing"
        return _Finding(fault=f"{preparation.agent} did not start (exit {ending.code}): {stderr}")
    available_tools = transcript.available_tools

    statuses = available_tools.servers
    down = [name for name in prepared_arm.servers if statuses.get(name) != "connected"]
    if down and all(prepared_arm.is_served_by_a_fixture(name) for name in down):
        notice = f"{', '.join(down)} is reached per trial, and checked then"
        return _Finding(available_tools, notice=notice, listings=listings)

    faults = delivery_faults(
        available_tools, prepared_arm.surface, tool_search=prepared_arm.arm.tool_search
    )
    fault = "; ".join(server_faults) or ending.error or "; ".join(faults) or None
    empty = [name for name, listing in listings.items() if not listing.tools]
    if down and refusals:
        fault = f"{fault}; {refusals}"
    elif not server_faults and any(prepared_arm.servers[name].command for name in down + empty):
        fault = (
            f"{fault}; if it needs something in its working folder, make that in `setup`, "
            "or name its project in `workspace`"
        )
        if empty and prepared_arm.is_confined:
            fault += "; if it needs a file that confinement hides, add its folder to `expose`"
    first_notice = skill_notice or _first_notice(prepared_arm, available_tools) or refusals
    return _Finding(
        available_tools,
        fault=fault,
        notice="; ".join(filter(None, [first_notice, unread])) or None,
        request=requests[0] if requests else None,
        request_with_skill=requests[-1] if launch.script and len(requests) > 1 else None,
        listings=listings,
        knows_model=_has_priced(transcript),
    )


def _first_notice(prepared_arm: PreparedArm, available_tools: AvailableTools) -> str | None:
    """Describe the first thing about the arm's tools that the user may not have intended."""
    notice = _misspelled_forbid(prepared_arm, available_tools)
    if notice:
        return notice
    if prepared_arm.arm.has_default_tools:  # whatever the agent comes with is the same in every arm
        return None
    own_skill = prepared_arm.surface.skill
    other_skills = [skill for skill in available_tools.skills if skill != own_skill]
    if other_skills and "Skill" in available_tools.tools:
        return f"other skills add to its tokens: {', '.join(other_skills)}"
    # These are among every arm's default tools, so the user did not ask for them.
    asked_for = set(prepared_arm.arm.tools) - {"ToolSearch", "Read"}
    lacking = [tool for tool in available_tools.lacking if tool in asked_for]
    if lacking:
        return f"this agent has nothing like {', '.join(lacking)}"
    return None


def _misspelled_forbid(prepared_arm: PreparedArm, available_tools: AvailableTools) -> str | None:
    """Point out an entry of `forbid` that names no tool, but is close to an MCP tool's name."""
    tools = available_tools.tools
    short_names = [tool.rpartition("__")[2] for tool in tools if tool.startswith("mcp__")]
    for entry in prepared_arm.arm.forbid:
        is_a_command = " " in entry
        if is_a_command or safe_name(entry) in (*short_names, *tools):
            continue
        nearest = difflib.get_close_matches(entry, short_names, n=1)
        if nearest:
            return f"`forbid` has {entry}: is {nearest[0]} meant?"
    return None
