"""Taking down all that a trial's model saw, and the files that it left, from what is stored.

Both sides of a comparison are made here, so both are redacted and tidied alike.
"""

import hashlib
import json
import mimetypes
import re
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from .._util.pictures import describe_picture
from ..records.tools import Definition
from ..records.transcript import ToolCall
from ..store.kept import files_in
from .alignment import lines_of
from .ids import TRIAL_FOLDER

# The lines of each text, by a name such as "call 3".
Snapshot = dict[str, list[str]]

# Their replies are the agent's own words. Only whether they failed is compared.
_AGENTS_OWN = {"Write", "Edit", "NotebookEdit"}
_WRAPPING = re.compile(
    r"\s*<system-reminder>.*?</system-reminder>|</?tool_use_error>|^\(.* no output\)$", re.DOTALL
)
# With them, one new line would change all the lines after it.
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|: )", re.MULTILINE)
_SAVED_OUTPUT = re.compile(r"<trial>/\S*/tool-(?:results|output)/[\w.-]*\w")
# The system hands these out to servers that ask for any.
_ANY_PORT = re.compile(r"(localhost|127\.0\.0\.1):[3-6]\d{4}\b")


def of_prompt(prompt: str) -> Snapshot:
    return {"the prompt": _tidy(prompt)}


def of_calls(calls: Mapping[int, ToolCall]) -> Snapshot:
    """Take down the replies. `calls` are by the index of the recorded call."""
    snapshot = {}
    for index, call in calls.items():
        text = "" if call.name in _AGENTS_OWN else _WRAPPING.sub("", call.result or "")
        if call.name == "Read":
            text = _LINE_NUMBER.sub("", text)
        marks = ["[failed]"] * call.is_error + [f"[{picture}]" for picture in call.pictures]
        snapshot[f"call {index + 1}"] = marks + _tidy(text)
    return snapshot


def of_definitions(
    definitions: Sequence[Definition], loaded: Collection[str] | None, *, skill_used: bool
) -> Snapshot:
    """Take down what the model was told. `loaded` names the schemas that it got, if not all."""
    snapshot = {}
    for each in definitions:
        if each.kind == "skill":
            snapshot["the skill's description"] = _tidy(each.description)
            snapshot |= {"the skill": _tidy(each.text)} if skill_used else {}
        elif each.kind == "text":
            snapshot[each.name] = _tidy(each.text or each.description)
        elif each.kind == "mcp":
            snapshot["the list of tools"] = sorted(
                [*snapshot.get("the list of tools", []), each.name]
            )
            if loaded is None or each.name in loaded:
                arguments = _tidy(json.dumps(each.arguments))
                snapshot[f"the tool {each.name}"] = _tidy(each.description) + arguments
    return snapshot


def of_files(folder: Path, removed: Sequence[str], passed_over: Collection[str]) -> Snapshot:
    """Take down the kept files. Those whose names differ only in their numbers are one text."""
    snapshot: Snapshot = defaultdict(list)
    for file in files_in(folder):
        name = str(file.relative_to(folder))
        if file_key(name) not in passed_over and not file.is_symlink():
            snapshot[file_key(name)] += _tidy(f"[{name}]") + _tidy(_content_of(file))
    for name in removed:
        snapshot[file_key(name)] += _tidy(f"[{name} is removed]")
    return dict(snapshot)


def file_key(name: str) -> str:
    return "the file " + re.sub(r"[A-Za-z0-9]*\d[A-Za-z0-9]*", "#", name)


def _content_of(file: Path) -> str:
    content = file.read_bytes()
    if b"\0" not in content:
        return content.decode(errors="replace")
    media_type = mimetypes.guess_type(file.name)[0] or ""
    if media_type.startswith("image/"):
        return describe_picture(media_type, content)
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{file.resolve().as_uri()}?immutable=1", uri=True)) as database,
    ):
        return "\n".join(database.iterdump())
    return f"binary, with the hash {hashlib.sha256(content).hexdigest()[:16]}"


def _tidy(text: str) -> list[str]:
    """Split a text into lines, without what we ourselves choose anew for each attempt."""
    text = text.encode(errors="replace").decode()
    for trial_id in set(TRIAL_FOLDER.findall(text)) if "cvm-" in text else ():
        text = TRIAL_FOLDER.sub("<trial>", text).replace(trial_id, "<id>")
    text = _SAVED_OUTPUT.sub("<saved>", text)
    return lines_of(_ANY_PORT.sub(r"\1:<port>", text))
