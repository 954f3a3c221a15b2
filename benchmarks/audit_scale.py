"""Measure the time and memory of `clivsmcp audit` over many logs.

The logs are copies of those in tests/cases/logs, with new ids and replies of 4 kB, in three shapes:
many short files, one long file, and one file in which half the bytes are in lines of 10 MB.
It never reads your own logs.

    .venv/bin/python benchmarks/audit_scale.py [--megabytes 250 1000]
    .venv/bin/python benchmarks/audit_scale.py --audit FOLDER --commands gh --server github
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

LOGS = Path(__file__).parents[1] / "tests/cases/logs"
ID = re.compile(r'("(?:msg_|toolu_|call_(?!id)|exec-)|"uuid":")')
REPLY = "Fix login " + " ".join(f"word{number}" for number in range(500))
LONG_LINE = 10_000_000


def copies(pattern: str) -> Iterator[str]:
    """Yield the text of each of these logs, again and again, as that of other sessions."""
    texts = [file.read_text().replace("Fix login", REPLY) for file in sorted(LOGS.glob(pattern))]
    for number in itertools.count():
        for text in texts:
            yield ID.sub(rf"\g<1>{number}-", text)


def long_reply(number: int) -> str:
    """Return a call to the tool, and its reply of 10 MB."""
    call = {"type": "tool_use", "id": f"t{number}", "name": "mcp__notes__export", "input": {}}
    usage = {"input_tokens": 1000, "output_tokens": 10}
    text = REPLY * (LONG_LINE // len(REPLY))
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
    asked = {"id": f"m{number}", "model": "claude-sonnet-4-6", "content": [call], "usage": usage}
    entries = [
        {"type": "assistant", "message": asked},
        {"type": "user", "message": {"content": [result]}},
    ]
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def write_logs(folder: Path, shape: str, size: int) -> None:
    written = 0
    for number, text in enumerate(copies("**/*.jsonl" if shape == "many" else "claude/**/*.jsonl")):
        if shape == "long lines" and written // LONG_LINE % 2:
            text = long_reply(number)
        with (folder / f"{number if shape == 'many' else 0:07}.jsonl").open("a") as file:
            written += file.write(text)
        if written >= size:
            return


def measure(arguments: list[str]) -> str:
    """Run one audit, and describe its time, its peak memory and what it read."""
    program = Path(sys.executable).with_name("clivsmcp")
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        variables = dict.fromkeys(("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"), home)
        started = time.perf_counter()
        process = subprocess.Popen(
            [program, "audit", *arguments, "--json"],
            env=variables,
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        _, _, resources = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        found = json.load(output)
    calls = sum(use["calls"] for use in found["surfaces"].values())
    return (
        f"{seconds:5.1f} s ({resources.ru_utime + resources.ru_stime:5.1f} s of CPU)  "
        f"{resources.ru_maxrss / 1024:4.0f} MB held  "  # Linux counts it in kilobytes
        f"{found['files_read']:,} files, {found['conversations']:,} conversations, {calls:,} calls"
    )


def main() -> None:
    """Print a line for each shape and size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[250, 1000])
    parser.add_argument("--audit", nargs=argparse.REMAINDER, help="measure this one audit")
    arguments = parser.parse_args()
    if arguments.audit:
        print(measure(arguments.audit))
        return
    for shape, megabytes in itertools.product(("many", "one", "long lines"), arguments.megabytes):
        with tempfile.TemporaryDirectory() as folder:
            write_logs(Path(folder), shape, megabytes * 10**6)
            measures = measure([folder, "--commands", "notes", "--server", "notes"])
        print(f"{shape:<10} {megabytes:>5} MB  {measures}", flush=True)


if __name__ == "__main__":
    main()
