"""`clivsmcp audit`: find what to fix in an agent's logs, or judge the calls of one transcript."""

import argparse
import json
import os
import sys
import time
from collections import ChainMap
from collections.abc import Iterator, Sequence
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
from ..records.surface import ANY_SKILL, Surface
from ..records.transcript import Tokens
from ..report import figures
from ..report.blocks import WIDTH, Block, Heading, Paragraph, Table, terminal_lines, wrap
from ..report.tools import describe
from ..run.loading import hooks_for_reading
from ..sandbox.environment import secret_values
from ..scoring.measures import Usage, judge_calls, measure_usage
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder
from ..store.transcripts import Lines
from . import ABOUT_ARM, ABOUT_SURFACE
from .arguments import add_names
from .follow import follow, transcript_to_follow, wait_for_transcript
from .init.draft import credentials_in

SUMMARY = "find what to fix from your agents' logs, or judge one transcript"
DESCRIPTION = (
    "Show how the tool that --commands and --server name was used, and what to fix, from your own "
    "Claude Code and Codex logs or from any others. It only reads, and sends nothing anywhere. "
    "Given one transcript, count its turns, tokens and cost, and say of each tool call whether "
    f"it stayed in the arm's surface. {ABOUT_ARM} {ABOUT_SURFACE} With neither --commands "
    "nor --server, a transcript in a run's folder is judged as its own arm, and any other as a "
    "baseline: an arm without the tool."
)

_CAVEAT = (
    "This is observed use, and no fair comparison: each surface had its own tasks, and a log does "
    "not show whether a result was right."
)
# The surfaces that were used share these equally.
_MOST_ROWS = 12
_MOST_FINDINGS = 4
_LABELS = {"cli": "The CLI", "mcp": "The server"}
# The seconds before progress is first shown, and between two lines of it outside a terminal.
_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    """Return 0 whatever the audit finds, so long as something could be read."""
    names_a_tool = arguments.commands or arguments.server
    match arguments.paths:
        case [path] if arguments.follow:
            _audit_transcript(path, arguments)
        case [path] if not (path.is_dir() or (names_a_tool and path.is_file() and is_log(path))):
            _audit_transcript(path, arguments)
        case _:
            _audit_logs(arguments)
    return 0


def _audit_logs(arguments: argparse.Namespace) -> None:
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
        print(json.dumps(_as_json(observation, logs, redactor_for([])), indent=1))
    else:
        print("\n".join(_screen(observation, logs)))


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


def _screen(observation: Observation, logs: Logs) -> Iterator[str]:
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
        yield "No pattern of waste was found."
        return
    note = '"Up to" assumes a perfect fix. Savings can overlap, so do not add them up.'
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
        yield Paragraph(_CAVEAT)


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


def _as_json(observation: Observation, logs: Logs, redactor: Redactor) -> Any:
    """`tools` and `findings` have the same keys as in a report."""
    findings = [
        vars(finding) | {"trial": None} | place._asdict() for finding, place in observation.findings
    ]
    document = {
        "note": _CAVEAT,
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


def _audit_transcript(path: Path, arguments: argparse.Namespace) -> None:
    """Print the verdict on each call of one transcript, and its measures."""
    file = path.resolve()
    if arguments.follow:
        if (file / "run.json").is_file():
            file = transcript_to_follow(RunFolder(file))
            print(file, flush=True)
        wait_for_transcript(file)
    if not file.is_file():
        raise SetupError(
            f"{path} is not a file: name a transcript, such as RUN/transcripts/ARM/TASK/1.jsonl"
        )

    # A transcript does not say all this about itself, but a run that holds it does.
    hooks = Hooks()
    mode: Mode = "live"
    agent = None
    arm_surface = None
    # From RUN/transcripts/ARM/TASK/1.jsonl to RUN/attempts/ARM/TASK/1/1/transcript.jsonl.
    runs = [RunFolder(folder) for folder in file.parents[3:6] if (folder / "run.json").is_file()]
    if runs:
        settings = runs[0].settings()
        hooks = hooks_for_reading(runs[0], settings)
        mode = settings.mode
        agent = settings.agent
        if arm := settings.arms.get(file.relative_to(runs[0].path).parts[1]):
            arm_surface = arm.surface
    surface = _surface_from(arguments, arm_surface)

    if arguments.follow:
        follow(file, surface, hooks)
    transcript = hooks.parse(Lines(file))
    usage = measure_usage(transcript, mode, agent)
    verdicts = judge_calls(transcript, surface, hooks.classify)
    error = transcript.error
    has_events = (
        transcript.available_tools or transcript.turns or transcript.tool_calls or transcript.ending
    )
    if not error and not has_events:
        error = "the file holds no agent's events: it should be JSON lines, in UTF-8"
    if arguments.json:
        document = {
            **to_jsonable_python(usage),
            **to_jsonable_python(verdicts),
            "error": error,
            "ending": transcript.ending,
            "judged_as": surface.kind,
        }
        print(json.dumps(document, indent=1))
        return

    if not arguments.follow:  # which has shown the calls already
        for call in verdicts.tool_calls:
            print(
                one_line(f"{call.number:>3}  {call.verdict:<8}  {call.name}  {call.quote}", WIDTH)
            )
            print("\n".join(wrap(call.reason, indent=" " * 15)))  # under the name of the tool
    summary = {
        "judged as": surface.kind,
        "in surface": "yes" if verdicts.in_surface else "no",
        "used": " and ".join(verdicts.used) or "neither a CLI nor a server",
        "single command": "yes" if verdicts.single_command else "no",
        "turns": "unknown" if usage.turns is None else str(usage.turns),
        "tokens": _describe_tokens(usage.tokens, mode),
        "context": _describe_context(usage),
        "cost": "unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}",
        "ending": transcript.ending or "cut short",
        "claim": usage.claim or "none",
        "error": error or "none",
    }
    print()
    for name, value in summary.items():
        print(one_line(f"{name + ':':<16}{value}", 400))


def _surface_from(arguments: argparse.Namespace, arm_surface: Surface | None) -> Surface:
    """Go by --commands and --server. With neither, take the arm's surface, or a baseline's."""
    kind: Kind = "baseline"
    if arguments.commands:
        kind = "cli"
    elif arguments.server:
        kind = "mcp"
    surface = arm_surface
    if surface is None or kind != "baseline":
        surface = Surface(
            kind=kind,
            tools=default_tools(kind),
            commands=arguments.commands,
            servers=arguments.server,
            skill=ANY_SKILL if kind == "cli" else None,
        )
    further_rules = {
        "helpers": surface.helpers + arguments.helpers,
        "forbid": surface.forbid + arguments.forbid,
        "single_cli_command": surface.single_cli_command or arguments.single_cli_command,
    }
    return surface.model_copy(update=further_rules)


def _describe_tokens(tokens: Tokens | None, mode: Mode) -> str:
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


def _describe_context(usage: Usage) -> str:
    if usage.start_context is None:
        return "unknown"
    if usage.start_context == 0:
        return "0"
    return f"{usage.start_context:,} at the start, {usage.peak_context:,} at its peak"
