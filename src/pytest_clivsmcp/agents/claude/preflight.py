"""Starting each arm as a trial does, against a loopback API, to see what it is given."""

import difflib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ...records.base import SetupError
from ...records.text import one_line
from ...records.transcript import Offer
from ...sandbox.kit import Kit
from ...store.redaction import Redactor
from ..commands import command_fault
from ..launch import Preparation, Readiness
from .install import pinned_claude
from .login import users_login
from .runner import run_claude
from .stream import read_stream


class _Finding(NamedTuple):
    offer: Offer | None = None
    fault: str | None = None
    notice: str | None = None


def prepare(preparation: Preparation) -> Readiness:
    kits = preparation.kits
    if preparation.pays:
        users_login(confined=any(kit.confinement == "bubblewrap" for kit in kits))
    program = preparation.executable or pinned_claude(preparation.experiment.npm)
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise SetupError(f"{program} is not a program: check --clivsmcp-claude")
    with ThreadPoolExecutor(max_workers=4) as pool:
        probed = pool.map(lambda kit: _redacted(_probe(preparation, kit), kit), kits)
        found = dict(zip((kit.label for kit in kits), probed, strict=True))
    offers = {arm: finding.offer for arm, finding in found.items() if finding.offer}
    return Readiness(
        name="claude",
        version=next((offer.version for offer in offers.values()), None),
        offers=offers,
        faults={arm: finding.fault for arm, finding in found.items() if finding.fault},
        notices=[
            f"arm {arm}: {finding.notice}" for arm, finding in found.items() if finding.notice
        ],
    )


def _redacted(finding: _Finding, kit: Kit) -> _Finding:
    """A fault quotes the tool, and is printed where CI keeps it."""
    redactor = Redactor(kit.secrets(kit.arm.probe_env))
    return finding._replace(fault=finding.fault and redactor.credentials(finding.fault))


def _probe(preparation: Preparation, kit: Kit) -> _Finding:
    lines: list[str] = []
    with preparation.probe(kit, lines) as launch:
        if fault := command_fault(launch):
            return _Finding(fault=fault)
        ending = run_claude(launch)
    transcript = read_stream(lines)
    if not (offer := transcript and transcript.offer):
        said = one_line(ending.stderr.strip(), 300) or "it said nothing"
        return _Finding(fault=f"Claude Code did not start (exit {ending.code}): {said}")
    down = [name for name in kit.servers if offer.servers.get(name) != "connected"]
    if down and all(_served_by_a_fixture(kit, name) for name in down):
        return _Finding(offer, notice=f"{', '.join(down)} is reached per trial, and checked then")
    tools = [tool.rpartition("__")[2] for tool in offer.tools if tool.startswith("mcp__")]
    for entry in set(kit.arm.forbid) - {*tools, *offer.tools}:
        if " " not in entry and (nearest := difflib.get_close_matches(entry, tools, n=1)):
            return _Finding(offer, ending.error, f"`forbid` has {entry}: is {nearest[0]} meant?")
    strangers = [skill for skill in offer.skills if skill != kit.surface.skill]
    if strangers and "Skill" in offer.tools:
        notice = f"other skills add to its tokens: {', '.join(strangers)}"
        return _Finding(offer, ending.error, notice)
    return _Finding(offer, ending.error)


def _served_by_a_fixture(kit: Kit, name: str) -> bool:
    url = kit.servers[name].url or ""
    return any(f"${{{variable}" in url for variable in kit.arm.probe_env)
