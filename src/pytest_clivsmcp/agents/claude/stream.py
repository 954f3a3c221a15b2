"""Claude Code's stream-json, read into a neutral transcript."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...records.transcript import AvailableTools, Tokens, ToolCall, Transcript, Turn
from ...scoring.surface.delivery import down_servers
from ...scoring.surface.skill_files import with_folders
from ...store.transcripts import Event, decode_event
from ..streams import PICTURE_SIZE, api_failure, tool_fault
from .totals import (
    at_the_end,
    larger,
    read_model_usage,
    read_usage,
    reported_total,
    streamed_totals,
    without,
)

# About how many characters of context stand behind a block that has no text.
_UNSEEN_SIZES = {"tool_reference": 600, "image": PICTURE_SIZE}

_DENIAL = re.compile(
    r"<tool_use_error>[^<]*denied by your permission settings"
    r"|Permission to use \w+ .*?has been denied",
    re.S,
)
REFUSAL = re.compile(
    r"<tool_use_error>(?:Error: No such tool|InputValidationError|Unknown skill|Blocked:)"
    rf"|{_DENIAL.pattern}",
    re.S,
)
_FATAL_ERRORS = {"authentication_failed", "billing_error", "model_not_found"}
_LIMITS = {"max_turns", "budget_exhausted", "prompt_too_long", "blocking_limit"}


def read_stream(lines: Iterable[str]) -> Transcript | None:
    reader = _Reader()
    for event in filter(None, map(decode_event, lines)):
        try:
            reader.take(event)
        except (AttributeError, KeyError, TypeError, ValueError):
            reader.misread = True
    return reader.transcript() if reader.recognised else None


def read_offer(init: Event) -> AvailableTools:
    return AvailableTools(
        tools=init.get("tools") or [],
        servers={server["name"]: server["status"] for server in init.get("mcp_servers") or []},
        skills=init.get("skills") or [],
        version=init.get("claude_code_version"),
    )


def is_refused_login(retry: Event) -> bool:
    return retry.get("error_status") in (401, 403)


def content_blocks(message: Any) -> list[Event]:
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def result_text(result: Event) -> str:
    blocks = content_blocks(result)
    return "\n".join(
        str(b.get("text") or b.get("tool_name") or f"[{b.get('type')}]") for b in blocks
    )


def tool_input(block: Event) -> dict[str, Any]:
    """The arguments, which come wrapped as text when Claude Code could not parse them."""
    given = block.get("input")
    if isinstance(given, dict) and "__unparsedToolInput" in given:
        given = given["__unparsedToolInput"]
        if isinstance(given, dict):
            given = given.get("raw", given)
    if isinstance(given, str):
        given = decode_event(given) or {"raw": given}
    return given if isinstance(given, dict) else {}


def read_call(block: Event, turn: int = 0) -> ToolCall:
    name, arguments = str(block.get("name")), tool_input(block)
    skill = str(arguments.get("skill", "")).strip().removeprefix("/")
    return ToolCall(
        name=name,
        input=arguments,
        turn=turn,
        command=str(arguments.get("command", "")) if name == "Bash" else None,
        skill=skill if name == "Skill" else None,
    )


@dataclass
class _Message:
    model: str
    aside: bool
    index: int
    tokens: Tokens = field(default_factory=Tokens)
    finished: bool = False
    has_content: bool = False
    texts: list[str] = field(default_factory=list)

    def turn(self) -> Turn:
        tokens = self.tokens if self.finished else self.tokens.inexact()
        return Turn(model=self.model, tokens=tokens, text="\n".join(self.texts), aside=self.aside)


class _Reader:
    def __init__(self) -> None:
        self.recognised = self.misread = False
        self._messages: list[_Message] = []
        self._by_id: dict[str, _Message] = {}
        self._streaming: dict[str | None, _Message] = {}
        self._calls: dict[str, ToolCall] = {}
        self._offer: AvailableTools | None = None
        self._main_model = ""
        self._result: Event | None = None
        self._went_on = False
        self._api_error: str | None = None
        self._retry: Event | None = None
        self._backoff = 0.0
        self._aborted: list[Tokens] = []

    def take(self, event: Event) -> None:
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self._offer, self._main_model = read_offer(event), str(event.get("model"))
            case "system", "api_retry":
                self._retry = event
                self._backoff += (event.get("retry_delay_ms") or 0) / 1000
            case "system", "permission_denied":
                self._update(event.get("tool_use_id"), refused=True, denied=True)
            case "stream_event", _:
                self._take_partial(event["event"], event.get("parent_tool_use_id"))
            case "assistant", _:
                self._take_assistant(event)
            case "user", _:
                for block in content_blocks(event["message"]):
                    if block.get("type") == "tool_result":
                        self._take_tool_result(block)
                    elif event.get("isSynthetic"):
                        self._take_skill_text(str(block.get("text")))
            case "result", _:
                # Read now, so that a malformed report is passed over like any other event.
                read_model_usage(event), read_usage(event.get("usage"))
                float(event.get("total_cost_usd") or 0)
                self._result, self._went_on = event, False
                for denial in event.get("permission_denials") or []:
                    self._update(denial.get("tool_use_id"), refused=True, denied=True)
            case _:
                return
        self.recognised = True

    def _begin(self, message: Event, parent: str | None) -> _Message:
        begun = _Message(str(message.get("model")), parent is not None, len(self._messages))
        begun.tokens = read_usage(message.get("usage"))
        self._by_id[message.get("id") or f"unnamed-{begun.index}"] = begun
        self._messages.append(begun)
        self._retry, self._went_on = None, True
        return begun

    def _take_partial(self, partial: Event, parent: str | None) -> None:
        if partial["type"] == "message_start":
            self._streaming[parent] = self._begin(partial["message"], parent)
        elif partial["type"] == "message_delta" and (message := self._streaming.get(parent)):
            message.tokens = at_the_end(message.tokens, partial.get("usage"))
            message.finished = True
        elif partial["type"] == "message_stop" and (message := self._streaming.pop(parent, None)):
            empty = not (message.finished or message.has_content)
            # The API broke off with an error, and Claude Code asks again without saying so.
            if empty and message is self._messages[-1]:
                self._aborted.append(self._messages.pop().tokens)
                self._by_id = {k: m for k, m in self._by_id.items() if m is not message}
                self._retry = partial

    def _take_assistant(self, event: Event) -> None:
        """There is one of these for each content block, and each repeats the usage."""
        body = event["message"]
        if body.get("model") == "<synthetic>":
            self._api_error = event.get("error")
            return
        message = self._by_id.get(body.get("id")) or self._begin(
            body, event.get("parent_tool_use_id")
        )
        for block in content_blocks(body):
            message.has_content = True
            if block.get("type") == "text":
                message.texts.append(str(block.get("text", "")))
            elif block.get("type") == "tool_use":
                call_id = str(block.get("id"))
                if (earlier := self._calls.get(call_id)) and earlier.turn != message.index:
                    # Some gateways reuse ids. The newest call gets the next result.
                    renamed = f"{call_id}-{len(self._calls)}"
                    self._calls = {
                        renamed if k == call_id else k: c for k, c in self._calls.items()
                    }
                self._calls[call_id] = read_call(block, message.index)
        if not message.finished:
            message.tokens = larger(message.tokens, read_usage(body.get("usage")))

    def _take_tool_result(self, block: Event) -> None:
        call_id, text, failed = block.get("tool_use_id"), result_text(block), block.get("is_error")
        self._update(
            call_id,
            result=text,
            result_size=len(text)
            + sum(_UNSEEN_SIZES.get(str(b.get("type")), 0) for b in content_blocks(block)),
            is_error=bool(failed),
        )
        if failed and REFUSAL.match(text):
            self._update(call_id, refused=True)
        if failed and _DENIAL.match(text):
            self._update(call_id, denied=True)

    def _take_skill_text(self, text: str) -> None:
        for call_id, call in reversed(self._calls.items()):
            if call.skill and call.turn == len(self._messages) - 1:
                self._update(call_id, result_size=call.result_size + len(text))
                return

    def _update(self, call_id: object, **changes: object) -> None:
        if call := self._calls.get(str(call_id)):
            self._calls[str(call_id)] = call.model_copy(update=changes)

    def transcript(self) -> Transcript:
        turns = [message.turn() for message in self._messages]
        said = [turn.text for turn in turns if not turn.aside]
        fields: dict[str, Any] = {"answer": said[-1] if said else ""}
        if turns:
            models = streamed_totals(turns)
            fields |= {"models": models, "tokens": Tokens.sum(models.values())}
        if self._result:
            fields |= self._totals(self._result, turns)
            if not self._went_on:
                fields |= self._ending(self._result)
        if self._retry and fields.get("ending") in (None, "interrupted"):
            fields["backing_off"] = True
            if is_refused_login(self._retry):
                status = self._retry["error_status"]
                fields |= {"error": f"the API refused the credentials ({status})", "fatal": True}
        if self._messages and fields.get("ending") in (None, "interrupted"):
            fields["mid_reply"] = not self._messages[-1].finished
        down = down_servers(self._offer.servers if self._offer else {})
        fault = next(filter(None, map(tool_fault, self._calls.values())), None)
        fields["error"] = fields.get("error") or "; ".join(down) or fault
        return Transcript(
            turns=turns,
            tool_calls=with_folders(self._calls.values()),
            offer=self._offer,
            backoff_seconds=self._backoff,
            **fields,
        )

    def _totals(self, result: Event, turns: list[Turn]) -> dict[str, Any]:
        totals: dict[str, Any] = {"cost_usd": result.get("total_cost_usd")}
        # For a model that it does not know, Claude Code makes a price up.
        if any(u.get("costBasis") == "unknown" for u in (result.get("modelUsage") or {}).values()):
            totals["cost_usd"] = None
        if result.get("modelUsage") or result.get("usage"):
            total = reported_total(
                result, turns, self._main_model, interrupted=_interrupted(result)
            )
            if self._aborted:
                total = without(total, Tokens.sum(self._aborted), turns)
            totals["tokens"] = total.inexact() if self.misread or self._went_on else total
        # It prices only the replies that ended, and one that was cut off was not free.
        if _interrupted(result) and turns and not totals["cost_usd"]:
            totals["cost_usd"] = None
        if models := read_model_usage(result):
            totals["models"] = models
        return totals

    def _ending(self, result: Event) -> dict[str, Any]:
        reason, text = result.get("terminal_reason"), str(result.get("result") or "")
        if _interrupted(result):
            return {"ending": "interrupted"}
        out_of_room = (
            self._messages
            and result.get("is_error")
            and (text.startswith("Prompt is too long") or self._api_error == "max_output_tokens")
        )
        if reason in _LIMITS or str(result.get("subtype")).startswith("error_max") or out_of_room:
            return {"ending": "limit"}
        # An API error has the subtype "success".
        if not result.get("is_error") and result.get("subtype", "success") == "success":
            return {"ending": "completed"} | ({"answer": text} if text else {})
        said = text or str(result.get("errors") or reason)
        failure = api_failure("Claude Code", result.get("api_error_status"), said)
        return failure | {"fatal": failure["fatal"] or self._api_error in _FATAL_ERRORS}


def _interrupted(result: Event) -> bool:
    return str(result.get("terminal_reason")).startswith("aborted")
