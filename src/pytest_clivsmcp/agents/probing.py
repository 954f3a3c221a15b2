"""Starting each arm as a trial does, against a loopback API, to see what it is given."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from .._util.text import one_line
from ..config.arm import with_sheet
from ..records.base import SetupError
from ..records.result import FirstRequest
from ..records.transcript import AvailableTools, Transcript
from ..sandbox.arm_environment import ArmEnvironment
from ..sandbox.folders import TrialFolder
from ..sandbox.prepared_arm import PreparedArm
from ..sandbox.process import AgentExit
from ..scoring.surface.delivery import delivery_faults
from ..store.redaction import Redactor
from . import ollama
from .commands import command_fault, set_up
from .launch import Launch, Preparation, Readiness, new_launch
from .rehearsal.usage import RequestSize, estimate_text

Run = Callable[[Launch], AgentExit]
Parse = Callable[[Iterable[str]], Transcript | None]

_PROMPT = "Reply with one word."


class _Finding(NamedTuple):
    offer: AvailableTools | None = None
    fault: str | None = None
    notice: str | None = None
    request: RequestSize | None = None


@contextmanager
def probe(
    preparation: Preparation, prepared_arm: PreparedArm, lines: list[str]
) -> Iterator[Launch]:
    """A free start of an arm, with `probe_env` in place of fixtures. It records to `lines`."""

    def record(line: str) -> bool:
        lines.append(line)
        return len(lines) < 10_000

    folder = TrialFolder(preparation.owner, avoid=prepared_arm.hidden)
    try:
        launch = new_launch(
            prepared_arm,
            folder,
            agent=preparation.agent,
            prompt=_PROMPT,
            model=preparation.model,
            mode="rehearsal",
            timeout=90,
            executable=preparation.executable,
            record=record,
            trial_env=prepared_arm.arm.probe_env,
        )
        set_up(launch)
        yield launch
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
    """Complete the agent's `readiness`, whose version stands unless it says another.

    An agent that does not list the tools whose schemas it holds back is checked with tool search
    off.
    """

    def examine(prepared_arm: PreparedArm) -> _Finding:
        must_unfold = (
            bool(prepared_arm.servers)
            and prepared_arm.arm.tool_search
            and not lists_held_back_tools
        )
        checked = prepared_arm.with_arm_keys(tool_search=False) if must_unfold else prepared_arm
        finding = _examine(preparation, checked, run, parse)
        if must_unfold:
            finding = finding._replace(request=_first_request(preparation, prepared_arm, run))
        # A fault quotes the tool, and is printed where CI keeps it.
        redactor = Redactor(ArmEnvironment(prepared_arm, prepared_arm.arm.probe_env).secrets())
        return finding._replace(fault=finding.fault and redactor.credentials(finding.fault))

    with ThreadPoolExecutor(max_workers=4) as pool:
        examined = pool.map(examine, preparation.prepared_arms)
        bare = {
            key: pool.submit(_first_request, preparation, prepared_arm, run)
            for key, prepared_arm in _bare_prepared_arms_to_start(preparation.prepared_arms).items()
        }
        labels = [prepared_arm.label for prepared_arm in preparation.prepared_arms]
        found = dict(zip(labels, examined, strict=True))
    bare_requests = {key: future.result() for key, future in bare.items()}
    offers = {arm: finding.offer for arm, finding in found.items() if finding.offer}
    readiness = dataclasses.replace(
        readiness,
        version=next(
            (offer.version for offer in offers.values() if offer.version), readiness.version
        ),
        model=preparation.model,
        offers=offers,
        faults={arm: finding.fault for arm, finding in found.items() if finding.fault},
        notices=[
            *readiness.notices,
            *(f"arm {arm}: {f.notice}" for arm, f in found.items() if f.notice),
        ],
        first_requests=_split_requests(preparation.prepared_arms, found, bare_requests),
    )
    return ollama.checked(preparation, readiness)


def _has_a_tool(prepared_arm: PreparedArm) -> bool:
    return bool(prepared_arm.servers or prepared_arm.surface.skill)


def _bare_key(prepared_arm: PreparedArm) -> str:
    """Arms with the same key make the same first request once their tools are taken away."""
    return prepared_arm.arm.model_dump_json(
        include={"tools", "has_default_tools", "tool_search", "setup"}
    )


def _bare_prepared_arms_to_start(prepared_arms: Sequence[PreparedArm]) -> dict[str, PreparedArm]:
    """Each arm without its servers and skill, unless another start shows the same."""
    started_anyway = {
        _bare_key(prepared_arm) for prepared_arm in prepared_arms if not _has_a_tool(prepared_arm)
    }
    bare = {}
    for prepared_arm in prepared_arms:
        if _bare_key(prepared_arm) not in started_anyway:
            bare[_bare_key(prepared_arm)] = prepared_arm.with_arm_keys(config=None, skill=None)
    return bare


def _first_request(
    preparation: Preparation, prepared_arm: PreparedArm, run: Run
) -> RequestSize | None:
    """None if the arm does not start, which its examination reports."""
    heard: list[RequestSize] = []
    with suppress(SetupError), probe(preparation, prepared_arm, []) as launch:
        run(dataclasses.replace(launch, overhear=heard.append))
    return next(iter(heard), None)


def _split_requests(
    prepared_arms: Sequence[PreparedArm],
    found: dict[str, _Finding],
    bare_requests: dict[str, RequestSize | None],
) -> dict[str, FirstRequest]:
    """Each arm's first request in parts. The tool's part is what it adds to the bare agent's."""
    for prepared_arm in prepared_arms:
        if not _has_a_tool(prepared_arm):
            bare_requests[_bare_key(prepared_arm)] = found[prepared_arm.label].request
    split = {}
    for prepared_arm in prepared_arms:
        whole, bare = found[prepared_arm.label].request, bare_requests[_bare_key(prepared_arm)]
        if bare is None:
            continue
        tool = None
        if whole:
            tool = whole.total - bare.total + estimate_text(with_sheet("", prepared_arm.arm))
        split[prepared_arm.label] = FirstRequest(
            agent=bare.total - sum(bare.tools.values()) - estimate_text(_PROMPT),
            built_in_tools=bare.tools,
            tool=tool,
        )
    return split


def _examine(
    preparation: Preparation, prepared_arm: PreparedArm, run: Run, parse: Parse
) -> _Finding:
    lines: list[str] = []
    heard: list[RequestSize] = []
    try:
        with probe(preparation, prepared_arm, lines) as launch:
            if fault := command_fault(launch):
                return _Finding(fault=fault)
            ending = run(dataclasses.replace(launch, overhear=heard.append))
    except SetupError as error:
        return _Finding(fault=str(error))
    transcript = parse(lines)
    if not (offer := transcript and transcript.offer):
        said = one_line(ending.stderr.strip(), 300) or "it said nothing"
        return _Finding(fault=f"{preparation.agent} did not start (exit {ending.code}): {said}")
    down = [name for name in prepared_arm.servers if offer.servers.get(name) != "connected"]
    if down and all(_served_by_a_fixture(prepared_arm, name) for name in down):
        return _Finding(offer, notice=f"{', '.join(down)} is reached per trial, and checked then")
    faults = delivery_faults(offer, prepared_arm.surface, tool_search=prepared_arm.arm.tool_search)
    fault = ending.error or "; ".join(faults) or None
    if any(prepared_arm.servers[name].command for name in down):
        fault = f"{fault}; if it needs something in its working folder, make that in `setup`"
    return _Finding(
        offer, fault, next(_notices(prepared_arm, offer), None), next(iter(heard), None)
    )


def _notices(prepared_arm: PreparedArm, offer: AvailableTools) -> Iterator[str]:
    tools = [tool.rpartition("__")[2] for tool in offer.tools if tool.startswith("mcp__")]
    for entry in set(prepared_arm.arm.forbid) - {*tools, *offer.tools}:
        if " " not in entry and (nearest := difflib.get_close_matches(entry, tools, n=1)):
            yield f"`forbid` has {entry}: is {nearest[0]} meant?"
    strangers = [skill for skill in offer.skills if skill != prepared_arm.surface.skill]
    if prepared_arm.arm.has_default_tools:  # whatever the agent comes with is the same in every arm
        return
    if strangers and "Skill" in offer.tools:
        yield f"other skills add to its tokens: {', '.join(strangers)}"
    # These are among every arm's default tools, so the user did not ask for them.
    asked_for = set(prepared_arm.arm.tools) - {"ToolSearch", "Read"}
    if lacking := [tool for tool in offer.lacking if tool in asked_for]:
        yield f"this agent has nothing like {', '.join(lacking)}"


def _served_by_a_fixture(prepared_arm: PreparedArm, name: str) -> bool:
    url = prepared_arm.servers[name].url or ""
    return any(f"${{{variable}" in url for variable in prepared_arm.arm.probe_env)
