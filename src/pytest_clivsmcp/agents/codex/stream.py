"""Reading Codex's stream into a transcript, and scrubbing it before it is stored."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from ..._util.text import compact_json
from ...config.servers import tool_prefix
from ...model.replies import read_codex_usage
from ...records.transcript import Tokens, ToolCall, Transcript, Turn
from ...scoring.skill_files import skill_in
from ...store.transcripts import Event, decode_event, describe_picture
from ..streams import (
    WITHHELD,
    AnnotatedStreamReader,
    StreamScrubber,
    TranscriptFields,
    api_failure,
    with_result,
)
from . import NAME

# Codex's tools, each with the name that arms use. Many models call all the others from a script,
# which they give to `exec`.
NEUTRAL_NAMES = {
    "exec_command": "Bash",
    "write_stdin": "Bash",
    "apply_patch": "Write",
    "view_image": "Read",
    "tool_search": "ToolSearch",
    "exec": "Script",
    "wait": "Script",
    "update_plan": "TodoWrite",
    "request_user_input": "AskUserQuestion",
    "list_mcp_resources": "ListMcpResourcesTool",
    "list_mcp_resource_templates": "ListMcpResourcesTool",
    "read_mcp_resource": "ReadMcpResourceTool",
}
RESOURCE_TOOLS = {"list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"}
# Codex shows a command with the shell that ran it, as in: /bin/bash -lc 'git status'
_SHELL_WRAPPER = re.compile(r"(?:\S*/)?(?:ba|z)?sh -l?c .*", re.DOTALL)

# The kinds of item for which the session's log tells the turn and the folder.
_LOGGED_ITEM_TYPES = {"command_execution", "mcp_tool_call", "file_change", "agent_message"}
_OUT_OF_ROOM = re.compile("context window|context_length_exceeded|max_output_tokens")
# How Codex passes on that the provider's safeguards stopped a request or a reply.
_REFUSED = re.compile(r"reason: content_filter|(?:prompt|request|content) (?:was|has been) flagged")
# An HTTP error's status within a message, as in: status 401, status: 429 or "code": 500
_HTTP_STATUS = re.compile(r'(?:status:? |"code": ?)([45]\d\d)\b')


@dataclass(frozen=True)
class _Item:
    """An item as the stream last showed it, and the call that it stands for, if any."""

    fields: Event
    call: ToolCall | None


@dataclass(frozen=True)
class _Place:
    """The turn that an item belongs to, and the folder in which it ran."""

    turn: int
    cwd: str = ""


class CodexReader(AnnotatedStreamReader):
    """Reads Codex's events, and those that session_log.py adds to them.

    What Codex calls a turn is its whole work on the prompt. Our turns, one for each request, come
    from the session's log, so a stream that our runner did not record has only their sum.
    """

    agent = NAME

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[str, _Item] = {}
        # These two pair up by position, as the stream and the log finish items in the same order.
        self._finished_ids: list[str] = []
        self._places: list[_Place] = []
        # The calls that only the session's log shows.
        self._logged_calls: list[ToolCall] = []
        self._turns: list[Turn] = []
        self._reported_total: Tokens | None = None

    def take_specific(self, event: Event) -> None:
        match event:
            case {"type": "thread.started"}:
                self.recognised = True
            case {"type": "item.started" | "item.updated" | "item.completed", "item": item}:
                self._take_item(event["type"], item)
            case {"type": "turn.completed"}:
                self._reported_total = read_codex_usage(event["usage"])
                self.reported_ending = {"ending": "completed"}
            case {"type": "turn.failed"}:
                self.reported_ending = _read_failure(str(event["error"]["message"]))
            case {"type": "error", "message": str(message)}:
                failure = _read_failure(message)
                self.reported_ending = failure if failure.get("fatal") else {"backing_off": True}
            case {"type": "clivsmcp", "subtype": "turn"}:
                model = str(event.get("model") or self.model)
                self._turns.append(Turn(model=model, tokens=read_codex_usage(event["usage"])))
            case {"type": "clivsmcp", "subtype": "item"}:
                self._places.append(_Place(int(event["turn"]), str(event.get("cwd") or "")))
            case {"type": "clivsmcp", "subtype": "call"}:
                self._logged_calls.append(read_logged_call(event))

    def _take_item(self, event_type: str, item: Event) -> None:
        """Keep the latest state of an item, and the order in which items finish."""
        self._items[item["id"]] = _Item(item, read_item(item))
        if event_type == "item.completed" and item["type"] in _LOGGED_ITEM_TYPES:
            self._finished_ids.append(item["id"])
        if event_type == "item.started" or item["type"] == "agent_message":
            self.reported_ending = {}  # the model is at work, so any earlier error has passed

    def transcript(self) -> Transcript:
        turns = list(self._turns)
        calls = list(self._logged_calls)
        answer = ""
        for item, place in self._items_with_places():
            if item.call is not None:
                calls.append(_with_place(item.call, place))
            elif item.fields["type"] == "agent_message":
                answer = str(item.fields.get("text", ""))
                if place.turn < len(turns):
                    text = f"{turns[place.turn].text}\n{answer}".lstrip("\n")
                    turns[place.turn] = turns[place.turn].model_copy(update={"text": text})
        calls.sort(key=lambda call: call.turn)

        total = self._total_tokens()
        # If our runner recorded the stream and nothing happened, there truly were no turns.
        did_nothing = bool(self.start) and not calls and total is None
        return self.build_transcript(
            calls,
            answer=answer,
            turns=turns,
            counts_turns=bool(turns) or did_nothing,
            tokens=total,
            models={self.model: total} if total and self.start else {},
            backoff_seconds=None,
        )

    def _items_with_places(self) -> list[tuple[_Item, _Place]]:
        """Pair each item with its place. One that the log does not place goes in the last turn."""
        places = dict(zip(self._finished_ids, self._places, strict=False))
        known_turns = [place.turn for place in places.values()]
        known_turns += [call.turn for call in self._logged_calls]
        last_place = _Place(max(0, len(self._turns) - 1, *known_turns))
        return [(item, places.get(item_id, last_place)) for item_id, item in self._items.items()]

    def _total_tokens(self) -> Tokens | None:
        """Return the total that Codex reported, or else the sum of the turns as a lower bound."""
        if self._reported_total is not None:
            return self._reported_total.inexact() if self.misread else self._reported_total
        if self._turns:
            return Tokens.sum(turn.tokens for turn in self._turns).inexact()
        return None


class CodexScrubber(StreamScrubber):
    def __call__(self, event: Event) -> Event:
        match event:
            case {"type": "clivsmcp", "subtype": "start", "cwd": str(cwd)}:
                self.start_in(cwd)
            case {"item": {"type": "command_execution" | "mcp_tool_call"} as item}:
                if self._item_reads_outside(item):
                    if item.get("aggregated_output"):
                        item["aggregated_output"] = WITHHELD
                    if item.get("result"):
                        item["result"] = {"content": [{"type": "text", "text": WITHHELD}]}
        return event

    def _item_reads_outside(self, item: Event) -> bool:
        try:
            call = read_item(item)
        except (AttributeError, TypeError, ValueError):
            # A malformed item can still be searched for file:// URLs.
            call = ToolCall(name="", input={"item": json.dumps(item)})
        return call is not None and self.reads_outside(call)


def read_item(item: Event) -> ToolCall | None:
    """Return the call that an item stands for, or None if the item is not a call."""
    status = item.get("status")
    text = ""
    pictures: list[str] = []
    match item:
        case {"type": "command_execution", "command": str(command_line)}:
            command = _without_shell(command_line)
            call = _new_call(
                "exec_command", {"cmd": command}, command=command, skill=skill_in(command)
            )
            text = str(item.get("aggregated_output") or "")
        case {"type": "mcp_tool_call", "server": str(server), "tool": str(tool)}:
            arguments = item.get("arguments")
            call = _new_call(_mcp_tool_name(server, tool, arguments), arguments)
            text, pictures = _read_mcp_result(item)
        case {"type": "file_change"}:
            call = _new_call("apply_patch", {"changes": item.get("changes")})
        case {"type": "todo_list"}:
            call = _new_call("update_plan", {"items": item.get("items")})
        case {"type": "agent_message" | "reasoning" | "error"}:  # such an error is a warning
            return None
        case _:
            call = _new_call(str(item["type"]), item)
    call = call.model_copy(update={"refused": status == "declined"})
    if status == "in_progress":
        return call
    return with_result(call, text, failed=status in ("failed", "declined"), pictures=pictures)


def read_logged_call(event: Event) -> ToolCall:
    """Return the call in a `call` event of ours, which came from the session's log."""
    call = _new_call(event["name"], event["input"], turn=event["turn"])
    refusal = event.get("refusal")
    if refusal:
        command = str(call.input.get("cmd")) if call.own_name == "exec_command" else None
        call = with_result(call, refusal, failed=True)
        call = call.model_copy(update={"refused": True, "command": command})
    # A script finds the schemas that are held back in this variable.
    loads_schemas = call.name == "Script" and "ALL_TOOLS" in call.request
    return call.model_copy(update={"loads_schemas": loads_schemas})


def _new_call(own_name: str, arguments: object, **fields: Any) -> ToolCall:
    """Return a call to one of Codex's tools. Its arguments may be a dict, JSON or plain text."""
    if isinstance(arguments, str):
        decoded = decode_event(arguments)
        arguments = {"input": arguments} if decoded is None else decoded
    if not isinstance(arguments, dict):
        arguments = {}
    name = NEUTRAL_NAMES.get(own_name, own_name)
    return ToolCall(name=name, own_name=own_name, input=arguments, **fields)


def _without_shell(command_line: str) -> str:
    """Return the command as the model wrote it."""
    if _SHELL_WRAPPER.fullmatch(command_line):
        match shlex.split(command_line):
            case [_shell, _option, command]:
                return command
    return command_line


def _mcp_tool_name(server: str, tool: str, arguments: object) -> str:
    # Codex shows its own tools for resources as those of the server that they ask, or of "codex".
    asked = arguments.get("server") if isinstance(arguments, dict) else None
    if tool in RESOURCE_TOOLS and server == (asked or "codex"):
        return tool
    return tool_prefix(server) + tool


def _read_mcp_result(item: Event) -> tuple[str, list[str]]:
    """Return the text and the pictures that Codex shows a model which calls an MCP tool itself.

    Structured content takes the place of all blocks. A block of any other kind is shown as JSON.
    """
    result = item.get("result") or {}
    if result.get("structured_content") is not None:
        return compact_json(result["structured_content"]), []
    texts = []
    pictures = []
    for block in result.get("content") or []:
        if block.get("type") == "image":
            texts.append("[image]")
            pictures.append(describe_picture(block.get("mimeType"), str(block.get("data"))))
        elif block.get("type") == "text":
            texts.append(str(block.get("text", "")))
        else:
            texts.append(compact_json(block))
    if not texts:
        error = item.get("error") or {}
        texts.append(str(error.get("message", "")))
    return "\n".join(texts), pictures


def _with_place(call: ToolCall, place: _Place) -> ToolCall:
    """Add the turn and the folder to a call. A command run in a skill's folder loads the skill."""
    skill = call.skill or None
    if skill is None and call.command:
        skill = skill_in(place.cwd)
    return call.model_copy(update={"turn": place.turn, "cwd": place.cwd or None, "skill": skill})


def _read_failure(message: str) -> TranscriptFields:
    if _OUT_OF_ROOM.search(message):
        return {"ending": "limit"}
    if _REFUSED.search(message):
        return {"ending": "refused"}
    match = _HTTP_STATUS.search(message)
    status = int(match[1]) if match else None
    return api_failure("Codex", status, message)
