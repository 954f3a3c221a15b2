"""Starting each arm as a trial does, against a loopback API, to see what it is given."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from ..records.base import SetupError
from ..records.text import one_line
from ..records.transcript import Offer, Transcript
from ..sandbox.folders import TrialFolder
from ..sandbox.kit import Kit
from ..sandbox.process import AgentExit
from ..store.redaction import Redactor
from ..surface.delivery import delivery_faults
from .commands import command_fault, set_up
from .launch import Launch, Preparation, Readiness

Run = Callable[[Launch], AgentExit]
Parse = Callable[[Iterable[str]], Transcript | None]


class _Finding(NamedTuple):
    offer: Offer | None = None
    fault: str | None = None
    notice: str | None = None


@contextmanager
def probe(preparation: Preparation, kit: Kit, lines: list[str]) -> Iterator[Launch]:
    """A free start of an arm, with `probe_env` in place of fixtures. It records to `lines`."""

    def record(line: str) -> bool:
        lines.append(line)
        return len(lines) < 10_000

    folder = TrialFolder(preparation.owner, avoid=kit.hidden)
    try:
        launch = Launch(
            agent=preparation.agent,
            prompt="Reply with one word.",
            model=preparation.model,
            mode="rehearsal",
            timeout=90,
            script=None,
            executable=preparation.executable,
            record=record,
            kit=kit,
            folder=folder,
            trial_env=kit.arm.probe_env,
        )
        set_up(launch)
        yield launch
    finally:
        folder.close()


def probe_arms(preparation: Preparation, run: Run, parse: Parse, readiness: Readiness) -> Readiness:
    """Complete the agent's `readiness`, whose version stands unless it says another."""

    def examine(kit: Kit) -> _Finding:
        finding = _examine(preparation, kit, run, parse)
        # A fault quotes the tool, and is printed where CI keeps it.
        redactor = Redactor(kit.secrets(kit.arm.probe_env))
        return finding._replace(fault=finding.fault and redactor.credentials(finding.fault))

    with ThreadPoolExecutor(max_workers=4) as pool:
        labels = [kit.label for kit in preparation.kits]
        found = dict(zip(labels, pool.map(examine, preparation.kits), strict=True))
    offers = {arm: finding.offer for arm, finding in found.items() if finding.offer}
    return dataclasses.replace(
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
    )


def _examine(preparation: Preparation, kit: Kit, run: Run, parse: Parse) -> _Finding:
    lines: list[str] = []
    try:
        with probe(preparation, kit, lines) as launch:
            if fault := command_fault(launch):
                return _Finding(fault=fault)
            ending = run(launch)
    except SetupError as error:
        return _Finding(fault=str(error))
    transcript = parse(lines)
    if not (offer := transcript and transcript.offer):
        said = one_line(ending.stderr.strip(), 300) or "it said nothing"
        return _Finding(fault=f"{preparation.agent} did not start (exit {ending.code}): {said}")
    down = [name for name in kit.servers if offer.servers.get(name) != "connected"]
    if down and all(_served_by_a_fixture(kit, name) for name in down):
        return _Finding(offer, notice=f"{', '.join(down)} is reached per trial, and checked then")
    faults = delivery_faults(offer, kit.surface, tool_search=kit.arm.tool_search)
    fault = ending.error or "; ".join(faults) or None
    if any(kit.servers[name].command for name in down):
        fault = f"{fault}; if it needs something in its working folder, make that in `setup`"
    return _Finding(offer, fault, next(_notices(kit, offer), None))


def _notices(kit: Kit, offer: Offer) -> Iterator[str]:
    tools = [tool.rpartition("__")[2] for tool in offer.tools if tool.startswith("mcp__")]
    for entry in set(kit.arm.forbid) - {*tools, *offer.tools}:
        if " " not in entry and (nearest := difflib.get_close_matches(entry, tools, n=1)):
            yield f"`forbid` has {entry}: is {nearest[0]} meant?"
    strangers = [skill for skill in offer.skills if skill != kit.surface.skill]
    if strangers and "Skill" in offer.tools:
        yield f"other skills add to its tokens: {', '.join(strangers)}"
    if lacking := [
        tool for tool in offer.lacking if tool in kit.arm.tools and tool != "ToolSearch"
    ]:
        yield f"this agent has nothing like {', '.join(lacking)}"


def _served_by_a_fixture(kit: Kit, name: str) -> bool:
    url = kit.servers[name].url or ""
    return any(f"${{{variable}" in url for variable in kit.arm.probe_env)
