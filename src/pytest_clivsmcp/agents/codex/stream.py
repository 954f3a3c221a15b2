"""Codex's stream, read into a neutral transcript."""

import json
import re
import shlex
from typing import Any

from ...config.servers import tool_prefix
from ...records.surface import Surface
from ...records.transcript import Tokens, ToolCall, Transcript, Turn
from ...scoring.surface.skill_files import skill_in
from ...store.transcripts import Event, Scrubber, decode_event
from ..outside_reads import WITHHELD, OutsideReadDetector
from ..streams import StreamReader, answered, api_failure, tool_fault

# Its tools by the names that arms use. Many models call all the others from a script, in `exec`.
NEUTRAL_NAMES = {
    "exec_command": "Bash",
    "write_stdin": "Bash",
    "apply_patch": "Write",
    "tool_search": "ToolSearch",
    "exec": "Script",
    "wait": "Script",
    "update_plan": "TodoWrite",
    "request_user_input": "AskUserQuestion",
    "list_mcp_resources": "ListMcpResourcesTool",
    "list_mcp_resource_templates": "ListMcpResourcesTool",
    "read_mcp_resource": "ReadMcpResourceTool",
}
_PLACED = {"command_execution", "mcp_tool_call", "file_change", "agent_message"}
_SHELLS = re.compile(r"(?:\S*/)?(?:ba|z)?sh -l?c .*", re.S)


def read_usage(usage: Event) -> Tokens:
    """Its input includes what was cached, and its output includes reasoning."""
    read, written = (
        usage.get("cached_input_tokens") or 0,
        usage.get("cache_write_input_tokens") or 0,
    )
    fresh = max(0, usage["input_tokens"] - read - written)
    return Tokens(input=fresh, output=usage["output_tokens"], cache_read=read, cache_write=written)


def read_item(item: Event) -> ToolCall | None:
    ended, failed = (
        item.get("status") != "in_progress",
        item.get("status") in ("failed", "declined"),
    )
    text, pictures = "", 0
    match item:
        case {"type": "command_execution", "command": str(line)}:
            words = shlex.split(line) if _SHELLS.fullmatch(line) else []
            command = words[2] if len(words) == 3 else line
            call = _call("exec_command", {"cmd": command}, command=command, skill=skill_in(command))
            text = str(item.get("aggregated_output") or "")
        case {"type": "mcp_tool_call", "server": str(server), "tool": str(tool)}:
            own = tool if "mcp_resource" in tool else tool_prefix(server) + tool
            call = _call(own, item.get("arguments"))
            blocks = (item.get("result") or {}).get("content") or []
            texts = [str(block.get("text") or f"[{block.get('type')}]") for block in blocks]
            text = "\n".join(texts) or str((item.get("error") or {}).get("message", ""))
            pictures = sum(block.get("type") == "image" for block in blocks)
        case {"type": "file_change"}:
            call = _call("apply_patch", {"changes": item.get("changes")})
        case {"type": "todo_list"}:
            call = _call("update_plan", {"items": item.get("items")})
        case {"type": "agent_message" | "reasoning" | "error"}:  # such an error is a warning
            return None
        case _:
            call = _call(str(item["type"]), item)
    call = call.model_copy(update={"refused": item.get("status") == "declined"})
    return answered(call, text, failed=failed, pictures=pictures) if ended else call


def _call(own_name: str, given: object, **fields: Any) -> ToolCall:
    arguments = decode_event(given) or {"input": given} if isinstance(given, str) else given
    return ToolCall(
        name=NEUTRAL_NAMES.get(own_name, own_name),
        own_name=own_name,
        input=arguments if isinstance(arguments, dict) else {},
        **fields,
    )


class CodexReader(StreamReader):
    """A stream that our runner did not record has only the sum of its requests."""

    agent = "codex"

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[str, Event] = {}
        self._finished: list[str] = []
        self._places: list[tuple[int, str]] = []
        self._hidden_calls: list[ToolCall] = []
        self._turns: list[Turn] = []
        self._total: Tokens | None = None
        self._ending: dict[str, Any] = {}

    def take(self, event: Event) -> None:
        match event:
            case {"type": "thread.started"}:
                self.recognised = True
            case {"type": "item.started" | "item.updated" | "item.completed", "item": item}:
                read_item(item)  # so that a malformed one is passed over
                self._items[item["id"]] = item
                if event["type"] == "item.completed" and item["type"] in _PLACED:
                    self._finished.append(item["id"])
                if event["type"] == "item.started" or item["type"] == "agent_message":
                    self._ending = {}
            case {"type": "turn.completed"}:
                self._total, self._ending = read_usage(event["usage"]), {"ending": "completed"}
            case {"type": "turn.failed"}:
                self._ending = _failure(str(event["error"]["message"]))
            case {"type": "error", "message": str(message)}:
                failure = _failure(message)
                self._ending = failure if failure.get("fatal") else {"backing_off": True}
            case {"type": "clivsmcp", "subtype": "turn"}:
                model = str(event.get("model") or self.start.get("model"))
                self._turns.append(Turn(model=model, tokens=read_usage(event["usage"])))
            case {"type": "clivsmcp", "subtype": "item"}:
                self._places.append((int(event["turn"]), str(event.get("cwd") or "")))
            case {"type": "clivsmcp", "subtype": "call"}:
                call = _call(event["name"], event["input"], turn=event["turn"])
                if refusal := event.get("refusal"):
                    command = (
                        str(call.input.get("cmd")) if call.own_name == "exec_command" else None
                    )
                    call = answered(call, refusal, failed=True)
                    call = call.model_copy(update={"refused": True, "command": command})
                looks_up = call.name == "Script" and "ALL_TOOLS" in call.request
                self._hidden_calls.append(call.model_copy(update={"loads_schemas": looks_up}))

    def transcript(self) -> Transcript:
        turns, calls, answer = list(self._turns), list(self._hidden_calls), ""
        placed = dict(zip(self._finished, self._places, strict=False))
        last = max(
            [
                0,
                len(turns) - 1,
                *(turn for turn, _ in placed.values()),
                *(call.turn for call in calls),
            ]
        )
        for key, item in self._items.items():
            turn, cwd = placed.get(key, (last, ""))
            if call := read_item(item):
                skill = call.skill or (skill_in(cwd) if call.command else None)
                calls.append(
                    call.model_copy(update={"turn": turn, "cwd": cwd or None, "skill": skill})
                )
            elif item["type"] == "agent_message":
                answer = str(item.get("text", ""))
                if turn < len(turns):
                    said = f"{turns[turn].text}\n{answer}".lstrip("\n")
                    turns[turn] = turns[turn].model_copy(update={"text": said})
        calls.sort(key=lambda call: call.turn)
        total = self._total or (Tokens.sum(t.tokens for t in turns).inexact() if turns else None)
        total = total.inexact() if total and self.misread else total
        fields = {"ending": "limit"} if self.stopped_at_limit else self._ending
        fault = next(filter(None, map(tool_fault, calls)), None)
        return Transcript.model_validate(
            {
                "answer": answer,
                "turns": turns,
                "counts_turns": bool(turns or (self.start and not (calls or total))),
                "tool_calls": calls,
                "tokens": total,
                "models": {str(self.start["model"]): total} if total and self.start else {},
                "offer": self.offer,
                "error": fault,
                "backoff_seconds": None,
                **fields,
            }
        )


def _failure(message: str) -> dict[str, Any]:
    if re.search("context window|context_length_exceeded|max_output_tokens", message):
        return {"ending": "limit"}
    status = re.search(r'(?:status:? |"code": ?)([45]\d\d)\b', message)
    return api_failure("Codex", int(status[1]) if status else None, message)


def scrubber(surface: Surface) -> Scrubber:
    bounds = OutsideReadDetector(surface)

    def scrub(event: Event) -> Event:
        match event:
            case {"type": "clivsmcp", "subtype": "start", "cwd": str(cwd)}:
                bounds.start_in(cwd)
            case {"item": {"type": "command_execution" | "mcp_tool_call"} as item}:
                try:
                    call = read_item(item)
                except (AttributeError, TypeError, ValueError):
                    call = ToolCall(name="", input={"item": json.dumps(item)})
                if call and bounds.is_left_by(call):
                    withheld = {"content": [{"type": "text", "text": WITHHELD}]}
                    item |= {"aggregated_output": WITHHELD} if item.get("aggregated_output") else {}
                    item |= {"result": withheld} if item.get("result") else {}
        return event

    return scrub
