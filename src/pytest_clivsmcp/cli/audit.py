"""`clivsmcp audit`: find what to fix in an agent's logs, or judge the calls of one transcript."""

import argparse
import json
import os
import sys
import time
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from .._util.text import for_terminal, one_line, plural
from ..agents.hooks import Hooks
from ..agents.logs import Logs, is_log, own_log_folders
from ..analysis.observed import UNIT, Observation, observe
from ..analysis.results import grouped
from ..config.arm import default_tools
from ..records.base import Kind, Mode, SetupError
from ..records.result import Agent
from ..records.surface import ANY_SKILL, Surface
from ..records.transcript import Tokens, Transcript
from ..report import figures
from ..report.blocks import WIDTH, Block, Heading, Paragraph, Table, terminal_lines, wrap
from ..report.tools import describe
from ..run.loading import hooks_for_reading
from ..sandbox.environment import secret_values
from ..scoring.measures import CallVerdicts, Usage, judge_calls, measure_usage
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder
from ..store.transcripts import Lines
from . import ABOUT_ARM, ABOUT_SURFACE
from .arguments import add_names
from .follow import follow, transcript_to_follow, wait_for_transcript
from .init.draft import credentials_in

CAVEAT = (
    "This is observed use, and no fair comparison: each surface had its own tasks, and a log does "
    "not show whether a result was right."
)
# The surfaces that were used share these equally.
_MOST_ROWS = 12
_MOST_FINDINGS = 4
_LABELS = {"cli": "The CLI", "mcp": "The server"}


def screen(observation: Observation, logs: Logs) -> Iterator[str]:
    """Yield the lines of the screen."""
    yield from terminal_lines(_overview(observation, logs))
    if not observation.tools:
        return
    yield from terminal_lines(_table(observation))
    yield from terminal_lines([Heading("What to fix")])
    by_arm = grouped(observation.findings, lambda pair: pair[0].arm)
    listed = [pair for own in by_arm.values() for pair in own[: _MOST_FINDINGS // len(by_arm)]]
    for number, (finding, place) in enumerate(listed, 1):
        text = f"({number}) {describe(finding, UNIT)}"
        yield from wrap(text if place.quote in text else f"{text} See `{place.quote}`.")
        where = f":{place.line}" if place.line else f", call {finding.call}"
        # A path is not wrapped, so that it can be copied.
        yield for_terminal(f"    {place.file}{where}").replace("\n", "\\n")
    if not listed:
        yield "No waste was found that is a pattern."
        return
    note = '"Up to" supposes a perfect fix. Savings can overlap, so do not add them up.'
    left_out = len(observation.findings) - len(listed)
    yield from wrap(f"--json has {left_out} more. {note}" if left_out else note)


def _overview(observation: Observation, logs: Logs) -> Iterator[Block]:
    sentences = [f"Read {plural(observation.conversations, UNIT)} in {plural(logs.read, 'file')}."]
    if logs.unreadable:
        sentences.append(f"Could not open {plural(len(logs.unreadable), 'file')}.")
    if logs.unknown:
        sentences.append(
            f"Could not read {plural(len(logs.unknown), 'file')} as a log or transcript."
        )
    if logs.broken_lines:
        sentences.append(f"Skipped {plural(logs.broken_lines, 'broken line')}.")
    yield Paragraph(" ".join(sentences))
    for arm, use in observation.surfaces.items():
        name = f"{_LABELS[arm]} ({', '.join(use.names)})"
        if use.calls:
            calls = f"{plural(use.calls, 'call')} in {plural(use.conversations, UNIT)}"
            yield Paragraph(f"{name} got {calls}, and {use.failed:,} of the calls failed.")
        elif arm == "mcp" and observation.similar_servers:
            similar = ",".join(observation.similar_servers)
            yield Paragraph(f"{name} was never used by that name: try --server {similar}")
        else:
            yield Paragraph(f"{name} was never used.")
    if observation.tools:
        yield Paragraph(CAVEAT)


def _table(observation: Observation) -> Iterator[Block]:
    """Yield the costliest tools of each surface, with their totals."""
    by_arm = grouped(observation.tools, lambda row: row.arm)
    rows = []
    for arm, of_arm in by_arm.items():
        count = observation.surfaces[arm].conversations
        for row in of_arm[: _MOST_ROWS // len(by_arm)]:
            replies = row.replies.times(count)
            cells = [
                arm,
                row.tool if row.exists else f"{row.tool} (does not exist)",
                f"{row.calls * count:,.0f}",
                f"{row.failed * count:,.0f}",
                "-" if row.reply_size is None else f"{row.reply_size:,.0f}",
                f"{replies.tokens:,.0f}",
                figures.small_dollars(replies.dollars) if replies.tokens else "-",
            ]
            rows.append(cells)
    yield Heading("Tools: totals")
    yield Table(["surface", "tool", "calls", "failed", "one reply", "replies", "dollars"], rows)
    legend = (
        'Sizes are in tokens. "replies" count again for each turn that carries them, and the '
        "dollars are their list price."
    )
    left_out = len(observation.tools) - len(rows)
    yield Paragraph(f"{legend} --json has {plural(left_out, 'more tool')}." if left_out else legend)


def to_data(observation: Observation, logs: Logs, redactor: Redactor) -> Any:
    """Return all of it as JSON values. `tools` and `findings` have the keys of the report's."""
    findings = [
        vars(finding) | {"trial": None} | place._asdict() for finding, place in observation.findings
    ]
    document = {
        "note": CAVEAT,
        "files_read": logs.read,
        "files_unknown": len(logs.unknown),
        "files_unreadable": [redactor.text(str(file)) for file in logs.unreadable],
        "broken_lines": logs.broken_lines,
        "conversations": observation.conversations,
        "surfaces": observation.surfaces,
        "similar_servers": observation.similar_servers,
        "tools": observation.tools,
        "findings": findings,
    }
    return to_jsonable_python(document)


SUMMARY = "find what to fix from your agents' logs, or judge one transcript"
DESCRIPTION = (
    "Show how the tool that --commands and --server name was used, and what to fix, from your own "
    "Claude Code and Codex logs or from any others. It only reads, and sends nothing anywhere. "
    "Given one transcript, count its turns, tokens and cost, and say of each tool call whether "
    f"it stayed in the arm's surface. {ABOUT_ARM} {ABOUT_SURFACE} With neither --commands "
    "nor --server, a transcript in a run's folder is judged as its own arm, and any other as a "
    "baseline: an arm without the tool."
)

_REASON_INDENT = " " * 15  # under the name of the tool
_LONGEST_SUMMARY_LINE = 400
# The seconds before progress is first shown, and between two lines of it outside a terminal.
_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True)
class _Context:
    """What a transcript does not say about itself. A run's folder knows all of it."""

    surface: Surface
    hooks: Hooks
    mode: Mode
    agent: Agent | None


@dataclass(frozen=True)
class _Audit:
    """What the command found.

    Attributes:
        ending: How the agent ended, or None if the transcript is cut short.
        judged_as: The kind of arm against which the calls were judged.
    """

    usage: Usage
    verdicts: CallVerdicts
    error: str | None
    ending: str | None
    judged_as: Kind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp audit`."""
    parser.add_argument(
        "paths",
        type=Path,
        nargs="*",
        metavar="PATH",
        help="folders or files of logs or transcripts (default: your own logs), or one transcript, "
        "such as RUN/transcripts/ARM/TASK/1.jsonl",
    )
    add_names(parser, "--commands", "the programs of the CLI")
    add_names(parser, "--server", "the MCP server, as the agent's config names it")
    add_names(parser, "--helpers", "further programs that the agent may run")
    add_names(parser, "--forbid", "MCP tools or subcommands that the agent may not use")
    parser.add_argument(
        "--single-cli-command",
        action="store_true",
        help="allow only one command in each shell call",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print one JSON object")
    output.add_argument(
        "--follow",
        action="store_true",
        help="show calls and results as they arrive; given a run's folder, follow its newest trial",
    )


def main(arguments: argparse.Namespace) -> int:
    """Print the audit. Return 0 whatever it finds, so long as something could be read."""
    names_a_tool = arguments.commands or arguments.server
    if len(arguments.paths) != 1:
        return _audit_logs(arguments)
    path = arguments.paths[0]
    if not arguments.follow and (
        path.is_dir() or (names_a_tool and path.is_file() and is_log(path))
    ):
        return _audit_logs(arguments)
    file = _find_transcript(arguments)
    context = _find_context(file, arguments)
    if arguments.follow:
        follow(file, context.surface, context.hooks)
    audit = _audit(context.hooks.parse(Lines(file)), context)
    if arguments.json:
        _print_json(audit)
        return 0
    if not arguments.follow:  # which has shown the calls already
        _print_calls(audit.verdicts)
    _print_summary(audit, context.mode)
    return 0


def _audit_logs(arguments: argparse.Namespace) -> int:
    """Print how the tool was used in many conversations, and what to fix."""
    if arguments.follow or arguments.helpers or arguments.forbid or arguments.single_cli_command:
        raise SetupError(
            "--follow, --helpers, --forbid and --single-cli-command are for one transcript"
        )
    if not (arguments.commands or arguments.server):
        raise SetupError(
            "name your tool with --commands or --server, or name one transcript, "
            "such as RUN/transcripts/ARM/TASK/1.jsonl"
        )
    for path in arguments.paths:
        if not path.exists():
            raise SetupError(f"{path} does not exist")
    logs = Logs(arguments.paths or filter(Path.exists, own_log_folders()))
    commands = [Path(command).name for command in arguments.commands]
    known_secrets = secret_values(os.environ)

    def redactor_for(quotes: Sequence[str]) -> Redactor:
        secrets = ChainMap(known_secrets, *map(credentials_in, quotes))
        return Redactor(secrets, public=commands + arguments.server)

    progress = _Progress(logs.size)
    try:
        observation = observe(
            logs.conversations(progress.show), commands, arguments.server, redactor_for
        )
    finally:
        progress.clear()
    if not logs.read:
        places = ", ".join(map(str, arguments.paths or own_log_folders()))
        unread = plural(len(logs.unknown) + len(logs.unreadable), "file")
        raise SetupError(f"found no log or transcript in {places} ({unread} could not be read)")
    if arguments.json:
        print(json.dumps(to_data(observation, logs, redactor_for([])), indent=1))
    else:
        print("\n".join(screen(observation, logs)))
    return 0


class _Progress:
    """Says on stderr how far long work has come. In a terminal, it rewrites one line."""

    def __init__(self, total_bytes: int) -> None:
        self._total = total_bytes
        self._due = time.monotonic() + _QUIET_SECONDS
        self._rewrites = sys.stderr.isatty()

    def show(self, done_bytes: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.2 if self._rewrites else _SECONDS_BETWEEN_LINES)
        text = f"read {done_bytes / 1e6:,.0f} of {self._total / 1e6:,.0f} MB"
        print(text, end="\r" if self._rewrites else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._rewrites:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def _find_transcript(arguments: argparse.Namespace) -> Path:
    """Return the file to audit. With --follow, wait for it if its trial has yet to start."""
    file: Path = arguments.paths[0].resolve()
    if arguments.follow:
        if _is_a_run(file):
            file = transcript_to_follow(RunFolder(file))
            print(file, flush=True)
        wait_for_transcript(file)
    if not file.is_file():
        raise SetupError(
            f"{arguments.paths[0]} is not a file: name a transcript, "
            "such as RUN/transcripts/ARM/TASK/1.jsonl"
        )
    return file


def _find_context(file: Path, arguments: argparse.Namespace) -> _Context:
    """Work out how to judge the transcript, from the options and from any run that holds it."""
    surface = _surface_from_options(arguments.commands, arguments.server)
    hooks = Hooks()
    mode: Mode = "live"
    agent = None
    run_folder = _enclosing_run(file)
    if run_folder is not None:
        run = RunFolder(run_folder)
        settings = run.settings()
        hooks = hooks_for_reading(run, settings)
        mode = settings.mode
        agent = settings.agent
        arm_name = file.relative_to(run_folder).parts[1]
        if surface.kind == "baseline" and arm_name in settings.arms:
            surface = settings.arms[arm_name].surface
    further_rules = {
        "helpers": surface.helpers + arguments.helpers,
        "forbid": surface.forbid + arguments.forbid,
        "single_cli_command": surface.single_cli_command or arguments.single_cli_command,
    }
    return _Context(surface.model_copy(update=further_rules), hooks, mode, agent)


def _surface_from_options(commands: list[str], servers: list[str]) -> Surface:
    """Return the surface that --commands and --server describe: with neither, a baseline's."""
    kind: Kind = "baseline"
    skill = None
    if commands:
        kind = "cli"
        skill = ANY_SKILL
    elif servers:
        kind = "mcp"
    return Surface(
        kind=kind, tools=default_tools(kind), commands=commands, servers=servers, skill=skill
    )


def _enclosing_run(file: Path) -> Path | None:
    """Return the folder of the run that holds this transcript, if one does."""
    # From RUN/transcripts/ARM/TASK/1.jsonl to RUN/attempts/ARM/TASK/1/1/transcript.jsonl.
    for folder in file.parents[3:6]:
        if _is_a_run(folder):
            return folder
    return None


def _is_a_run(folder: Path) -> bool:
    """Whether this is a run's folder."""
    return (folder / "run.json").is_file()


def _audit(transcript: Transcript, context: _Context) -> _Audit:
    """Measure the transcript, and judge its calls."""
    error = transcript.error
    has_events = (
        transcript.available_tools or transcript.turns or transcript.tool_calls or transcript.ending
    )
    if not error and not has_events:
        error = "the file holds no agent's events: it should be JSON lines, in UTF-8"
    return _Audit(
        usage=measure_usage(transcript, context.mode, context.agent),
        verdicts=judge_calls(transcript, context.surface, context.hooks.classify),
        error=error,
        ending=transcript.ending,
        judged_as=context.surface.kind,
    )


def _print_json(audit: _Audit) -> None:
    """Print the audit as one flat object. Other programs rely on its keys."""
    document = {
        **to_jsonable_python(audit.usage),
        **to_jsonable_python(audit.verdicts),
        "error": audit.error,
        "ending": audit.ending,
        "judged_as": audit.judged_as,
    }
    print(json.dumps(document, indent=1))


def _print_calls(verdicts: CallVerdicts) -> None:
    """Print each call with its verdict, and the reason under it."""
    for call in verdicts.tool_calls:
        print(one_line(f"{call.number:>3}  {call.verdict:<8}  {call.name}  {call.quote}", WIDTH))
        print("\n".join(wrap(call.reason, indent=_REASON_INDENT)))


def _print_summary(audit: _Audit, mode: Mode) -> None:
    """Print a line for each measure of the whole transcript."""
    usage = audit.usage
    verdicts = audit.verdicts
    values = {
        "judged as": audit.judged_as,
        "in surface": _yes_or_no(verdicts.in_surface),
        "used": " and ".join(verdicts.used) or "neither a CLI nor a server",
        "single command": _yes_or_no(verdicts.single_command),
        "turns": "unknown" if usage.turns is None else str(usage.turns),
        "tokens": _describe_tokens(usage.tokens, mode),
        "context": _describe_context_size(usage),
        "cost": "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}",
        "ending": audit.ending or "cut short",
        "claim": usage.claim or "none",
        "error": audit.error or "none",
    }
    print()
    for name, value in values.items():
        label = f"{name}:"
        print(one_line(f"{label:<16}{value}", _LONGEST_SUMMARY_LINE))


def _yes_or_no(value: bool | None) -> str:
    """Return "yes" for True, and "no" for False or None."""
    return "yes" if value else "no"


def _describe_tokens(tokens: Tokens | None, mode: Mode) -> str:
    """Give the total and its four parts, and say so if they are not exact."""
    if tokens is None:
        return "unknown"
    counts = (
        f"{tokens.total:,} ({tokens.input:,} input, {tokens.output:,} output, "
        f"{tokens.cache_read:,} cache read, {tokens.cache_write:,} cache write)"
    )
    if mode == "rehearsal":
        return f"rehearsal estimate {counts}"
    if mode == "replay":
        return f"estimate of the replay's own requests {counts}"
    if not tokens.exact:
        return f"at least {counts}"
    return counts


def _describe_context_size(usage: Usage) -> str:
    """Give the tokens in the first request and in the largest."""
    if usage.start_context is None:
        return "unknown"
    if usage.start_context == 0:
        return "0"
    return f"{usage.start_context:,} at the start, {usage.peak_context:,} at its peak"
