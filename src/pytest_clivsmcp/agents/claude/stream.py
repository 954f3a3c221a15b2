"""Reading Claude Code's stream into a transcript, and scrubbing it before it is stored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...model.replies import at_the_end, larger_of_each, read_anthropic_usage, writes_hour_cache
from ...records.surface import Surface
from ...records.transcript import AvailableTools, Tokens, ToolCall, Transcript, Turn
from ...scoring.skill_files import with_folders
from ...scoring.surface import down_servers
from ...store.transcripts import Event, decode_event, describe_picture
from ..pins import CLAUDE
from ..streams import (
    PICTURE_SIZE,
    WITHHELD,
    StreamReader,
    StreamScrubber,
    TranscriptFields,
    api_failure,
    first_tool_fault,
)

# How a tool's result begins if Claude Code did not run the call for want of permission.
_DENIAL = re.compile(
    r"<tool_use_error>[^<]*denied by your permission settings"
    r"|Permission to use \w+ .*?has been denied",
    re.DOTALL,
)
# How it begins if Claude Code did not run the call, for that or any other reason.
_REFUSAL = re.compile(
    r"<tool_use_error>(?:Error: No such tool|InputValidationError|Unknown skill|Blocked:)"
    rf"|{_DENIAL.pattern}",
    re.DOTALL,
)
# About how many characters of context stand behind a block that has no text.
_TEXTLESS_BLOCK_SIZES = {"tool_reference": 600, "image": PICTURE_SIZE}

# Our name for each kind of token, with its key in an entry of `modelUsage`.
_MODEL_USAGE_KEYS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cache_read": "cacheReadInputTokens",
    "cache_write": "cacheCreationInputTokens",
}

# Errors of the API that the next trial would meet too.
_FATAL_ERRORS = {"authentication_failed", "billing_error", "model_not_found"}
# How the API names the oldest Claude Code that it will serve the model to.
_VERSION_NEEDED = re.compile(r"version (\d+\.\d+\.\d+) or newer is required")
# The values of `terminal_reason` which mean that the agent reached a limit.
_LIMIT_REASONS = {"max_turns", "budget_exhausted", "prompt_too_long", "blocking_limit"}


@dataclass
class _Message:
    """One reply of the model, as far as it has been read.

    Attributes:
        index: Its place among the transcript's turns.
        finished: The API has given its final token counts.
    """

    model: str
    subagent: bool
    index: int
    tokens: Tokens
    finished: bool = False
    has_content: bool = False
    texts: list[str] = field(default_factory=list)
    other_input: int = 0

    def as_turn(self) -> Turn:
        tokens = self.tokens if self.finished else self.tokens.inexact()
        return Turn(
            model=self.model,
            tokens=tokens,
            text="\n".join(self.texts),
            subagent=self.subagent,
            other_input=self.other_input,
        )


class ClaudeReader(StreamReader):
    """Reads Claude Code's events.

    A reply comes twice: as the API's own events (`stream_event`), which have the final token
    counts, and as `assistant` events, which have the content. A `result` event closes the stream.
    """

    def __init__(self) -> None:
        super().__init__()
        self._available_tools: AvailableTools | None = None
        self._messages: list[_Message] = []
        self._messages_by_id: dict[str, _Message] = {}
        # The reply that is being streamed, by the call that started its subagent, or by None.
        self._streaming: dict[str | None, _Message] = {}
        self._calls: dict[str, ToolCall] = {}
        self._result: Event | None = None
        self._replied_since_result = False
        self._api_error: str | None = None
        # The event that announced a retry, until the next reply begins.
        self._pending_retry: Event | None = None
        self._backoff_seconds = 0.0
        # The tokens of each request that the API broke off.
        self._aborted_tokens: list[Tokens] = []
        self._hour_cache = False

    def take(self, event: Event) -> None:
        match event.get("type"), event.get("subtype"):
            case "system", "init":
                self._available_tools = read_available_tools(event)
                self.model = str(event.get("model"))
            case "system", "api_retry":
                self._pending_retry = event
                self._backoff_seconds += (event.get("retry_delay_ms") or 0) / 1000
            case "system", "permission_denied":
                self._update_call(event.get("tool_use_id"), refused=True, denied=True)
            case "stream_event", _:
                self._take_api_event(event)
            case "assistant", _:
                self._take_assistant(event)
            case "user", _:
                self._take_user(event)
            case "result", _:
                self._take_result(event)
            case _:
                return
        self.recognised = True

    def _begin_message(self, body: Event, parent_call_id: str | None) -> _Message:
        message = _Message(
            model=str(body.get("model")),
            subagent=parent_call_id is not None,
            index=len(self._messages),
            tokens=read_anthropic_usage(body.get("usage")),
        )
        message_id = body.get("id") or f"unnamed-{message.index}"
        self._messages_by_id[message_id] = message
        self._messages.append(message)
        self._hour_cache |= writes_hour_cache(body.get("usage"))
        self._pending_retry = None
        self._replied_since_result = True
        return message

    def _take_api_event(self, wrapper: Event) -> None:
        """Follow the start, the final token counts and the end of a reply."""
        event = wrapper["event"]
        parent_call_id = wrapper.get("parent_tool_use_id")
        match event["type"]:
            case "message_start":
                started = self._begin_message(event["message"], parent_call_id)
                self._streaming[parent_call_id] = started
            case "message_delta":
                message = self._streaming.get(parent_call_id)
                if message is not None:
                    message.tokens = at_the_end(message.tokens, event.get("usage"))
                    message.finished = True
            case "message_stop":
                message = self._streaming.pop(parent_call_id, None)
                if message is None:
                    return
                has_nothing = not (message.finished or message.has_content)
                if has_nothing and message is self._messages[-1]:
                    # The API broke off with an error, and Claude Code asks again without saying so.
                    self._drop_last_message()
                    self._pending_retry = event
                elif "abandoned_blocks" in wrapper:
                    # Claude Code cut the reply off, and made up its last events.
                    message.finished = False

    def _drop_last_message(self) -> None:
        """Forget the last reply, and count its tokens as those of an aborted request."""
        dropped = self._messages.pop()
        self._aborted_tokens.append(dropped.tokens)
        by_id = self._messages_by_id
        self._messages_by_id = {key: each for key, each in by_id.items() if each is not dropped}

    def _take_assistant(self, event: Event) -> None:
        """Note a reply's content. Each block has an event of its own, which repeats the usage."""
        body = event["message"]
        if body.get("model") == "<synthetic>":  # Claude Code's own words, not the model's
            self._api_error = str(event.get("error"))
            return
        message = self._messages_by_id.get(body.get("id"))
        if message is None:
            message = self._begin_message(body, event.get("parent_tool_use_id"))
        for block in content_blocks(body):
            message.has_content = True
            if block.get("type") == "text":
                message.texts.append(str(block.get("text", "")))
            elif block.get("type") == "tool_use":
                self._take_call(block, message.index)
        if not message.finished:
            message.tokens = larger_of_each(message.tokens, read_anthropic_usage(body.get("usage")))

    def _take_call(self, block: Event, turn: int) -> None:
        call_id = str(block.get("id"))
        earlier = self._calls.get(call_id)
        if earlier is not None and earlier.turn != turn:
            # Some gateways reuse ids. The newest call gets the next result.
            new_id = f"{call_id}-{len(self._calls)}"
            self._calls = {
                new_id if key == call_id else key: call for key, call in self._calls.items()
            }
        self._calls[call_id] = _read_call(block, turn)

    def _take_user(self, event: Event) -> None:
        """Note what Claude Code sends back to the model: tools' results, and a skill's text."""
        if event.get("tool_use_result") == "User rejected tool use":
            return  # Claude Code's stand-in for the reply of a call that our interrupt cut off
        for block in content_blocks(event["message"]):
            if block.get("type") == "tool_result":
                self._take_tool_result(block)
            elif event.get("isSynthetic"):
                self._take_skill_text(str(block.get("text")))

    def _take_tool_result(self, block: Event) -> None:
        call_id = block.get("tool_use_id")
        text = _result_text(block)
        failed = bool(block.get("is_error"))
        size = len(text)
        pictures = []
        for part in content_blocks(block):
            size += _TEXTLESS_BLOCK_SIZES.get(str(part.get("type")), 0)
            if isinstance(source := part.get("source"), dict):
                pictures.append(describe_picture(source.get("media_type"), str(source.get("data"))))
        self._update_call(
            call_id, result=text, result_size=size, is_error=failed, pictures=pictures
        )
        if failed and _REFUSAL.match(text):
            self._update_call(call_id, refused=True)
        if failed and _DENIAL.match(text):
            self._update_call(call_id, denied=True)

    def _take_skill_text(self, text: str) -> None:
        """Count a skill's text, which comes as a message, towards the call that loaded it."""
        last_turn = len(self._messages) - 1
        for call_id, call in reversed(self._calls.items()):
            if call.skill and call.turn == last_turn:
                self._update_call(call_id, result_size=call.result_size + len(text))
                return

    def _take_result(self, event: Event) -> None:
        # These raise if the report is malformed, so that it is passed over like any other event.
        _read_model_usage(event)
        read_anthropic_usage(event.get("usage"))
        float(event.get("total_cost_usd") or 0)

        self._result = event
        self._replied_since_result = False
        for denial in event.get("permission_denials") or []:
            self._update_call(denial.get("tool_use_id"), refused=True, denied=True)

    def _update_call(self, call_id: object, **changes: object) -> None:
        call = self._calls.get(str(call_id))
        if call is not None:
            self._calls[str(call_id)] = call.model_copy(update=changes)

    def transcript(self) -> Transcript:
        """Begin with what the turns show, and let the final report, if any, override that."""
        turns = [message.as_turn() for message in self._messages]
        fields: TranscriptFields = {"answer": ""}
        for turn in turns:
            if not turn.subagent:
                fields["answer"] = turn.text
        if turns:
            by_model: dict[str, list[Tokens]] = {}
            for turn in turns:
                by_model.setdefault(turn.model, []).append(turn.tokens)
            # These are lower bounds, as not every request is streamed.
            fields["models"] = {name: Tokens.sum(each).inexact() for name, each in by_model.items()}
            fields["tokens"] = Tokens.sum(fields["models"].values())
        if self._result:
            fields.update(self._reported_totals(self._result, turns))
            if not self._replied_since_result:
                fields.update(self._reported_ending(self._result))
        if fields.get("ending") in (None, "interrupted"):
            fields.update(self._state_when_cut_off())
        fields["error"] = fields.get("error") or self._server_or_tool_fault()
        return Transcript(
            turns=turns,
            tool_calls=with_folders(self._calls.values()),
            available_tools=self._available_tools,
            backoff_seconds=self._backoff_seconds,
            hour_cache=self._hour_cache,
            **fields,
        )

    def _reported_totals(self, result: Event, turns: list[Turn]) -> TranscriptFields:
        totals: TranscriptFields = {"cost_usd": _reported_cost(result, turns)}
        models = _read_model_usage(result)
        if result.get("modelUsage") or result.get("usage"):
            interrupted = _was_interrupted(result)
            total = _reported_total(result, turns, self.model, interrupted=interrupted)
            if self._aborted_tokens:
                # What the API broke off is its own fault, and says nothing of the arm.
                total = total.beyond(Tokens.sum(self._aborted_tokens))
                total = larger_of_each(total, Tokens.sum(turn.tokens for turn in turns)).inexact()
            if self.misread or self._replied_since_result:
                total = total.inexact()
            totals["tokens"] = total
            unreported = total.beyond(Tokens.sum(models.values()))  # such as a reply cut off
            if models and unreported.total:
                reported = models.get(self.model, Tokens())
                models[self.model] = Tokens.sum([reported, unreported]).inexact()
        if models:
            totals["models"] = models
        return totals

    def _reported_ending(self, result: Event) -> TranscriptFields:
        if _was_interrupted(result):
            return {"ending": "interrupted"}
        text = str(result.get("result") or "")
        if self._reached_a_limit(result, text):
            return {"ending": "limit"}
        if result.get("is_error") and result.get("stop_reason") == "refusal":
            return {"ending": "refused"}
        # The subtype alone does not tell, since an API error also has the subtype "success".
        if not result.get("is_error") and result.get("subtype", "success") == "success":
            if text:
                return {"ending": "completed", "answer": text}
            return {"ending": "completed"}
        message = text or str(result.get("errors") or result.get("terminal_reason"))
        needed = _VERSION_NEEDED.search(message)
        if needed or result.get("api_error_code") == "claude_code_version_too_old":
            # Its own advice is `claude update`, which does not touch a pinned copy.
            advice = CLAUDE.how_to_upgrade(needed[1] if needed else None)
            error = f"the API refuses this Claude Code as too old for the model: {advice}"
            return {"ending": "error", "error": error, "fatal": True}
        failure = api_failure("Claude Code", result.get("api_error_status"), message)
        failure["fatal"] = failure["fatal"] or self._api_error in _FATAL_ERRORS
        return failure

    def _reached_a_limit(self, result: Event, text: str) -> bool:
        """Say whether the agent ran out of turns, budget, context or room for its reply."""
        if str(result.get("terminal_reason")) in _LIMIT_REASONS:
            return True
        if str(result.get("subtype")).startswith("error_max"):
            return True
        if not self._messages or not result.get("is_error"):
            return False
        return text.startswith("Prompt is too long") or self._api_error == "max_output_tokens"

    def _state_when_cut_off(self) -> TranscriptFields:
        """Return what the agent was doing when its stream stopped short."""
        fields: TranscriptFields = {}
        if self._pending_retry:
            fields["backing_off"] = True
            if is_refused_login(self._pending_retry):
                status = self._pending_retry["error_status"]
                fields["error"] = f"the API refused the credentials ({status})"
                fields["fatal"] = True
        if self._messages:
            fields["mid_reply"] = not self._messages[-1].finished
        return fields

    def _server_or_tool_fault(self) -> str | None:
        statuses = self._available_tools.servers if self._available_tools else {}
        return "; ".join(down_servers(statuses)) or first_tool_fault(self._calls.values())


class ClaudeScrubber(StreamScrubber):
    """Also drops content deltas: a secret that is split across two would escape redaction."""

    def __init__(self, surface: Surface) -> None:
        super().__init__(surface)
        self._outside_call_ids: set[str] = set()

    def __call__(self, event: Event) -> Event | None:
        match event:
            case {"type": "stream_event", "event": {"type": "content_block_delta"}}:
                return None
            case {"type": "system", "subtype": "init", "cwd": str(cwd)}:
                self.start_in(cwd)
            case {"type": "assistant", "message": message}:
                for block in content_blocks(message):
                    if self.reads_outside(_read_call(block)):
                        self._outside_call_ids.add(str(block.get("id")))
            case {"type": "user", "message": message}:
                for block in content_blocks(message):
                    if self._must_withhold(block):
                        block["content"] = WITHHELD
                        event.pop("tool_use_result", None)  # a second copy of the output
        return event

    def _must_withhold(self, tool_result: Event) -> bool:
        if str(tool_result.get("tool_use_id")) not in self._outside_call_ids:
            return False
        # A call that was refused has read nothing.
        was_refused = tool_result.get("is_error") and _REFUSAL.match(_result_text(tool_result))
        return not was_refused


def read_available_tools(init_event: Event) -> AvailableTools:
    servers = init_event.get("mcp_servers") or []
    return AvailableTools(
        tools=init_event.get("tools") or [],
        servers={server["name"]: server["status"] for server in servers},
        skills=init_event.get("skills") or [],
        version=init_event.get("claude_code_version"),
    )


def is_refused_login(retry_event: Event) -> bool:
    return retry_event.get("error_status") in (401, 403)


def content_blocks(message: Any) -> list[Event]:
    """Return the blocks of a message or of a tool's result, leaving out anything malformed."""
    if not isinstance(message, dict):
        return []
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, list):
        return [block for block in content if isinstance(block, dict)]
    return []


def _result_text(tool_result: Event) -> str:
    """Return a tool's result as text. A block with no text shows as its type, such as [image]."""
    texts = []
    for block in content_blocks(tool_result):
        text = block.get("text") or block.get("tool_name") or f"[{block.get('type')}]"
        texts.append(str(text))
    return "\n".join(texts)


def _read_call(block: Event, turn: int = 0) -> ToolCall:
    name = str(block.get("name"))
    arguments = block.get("input")
    # Claude Code wraps the arguments that it could not parse.
    if isinstance(arguments, dict) and "__unparsedToolInput" in arguments:
        arguments = arguments["__unparsedToolInput"]
        if isinstance(arguments, dict):
            arguments = arguments.get("raw", arguments)
    if isinstance(arguments, str):
        arguments = decode_event(arguments) or {"raw": arguments}
    if not isinstance(arguments, dict):
        arguments = {}
    command = str(arguments.get("command", "")) if name == "Bash" else None
    skill = str(arguments.get("skill", "")).strip().removeprefix("/") if name == "Skill" else None
    return ToolCall(name=name, input=arguments, turn=turn, command=command, skill=skill)


def _read_model_usage(result: dict[str, Any]) -> dict[str, Tokens]:
    usages = result.get("modelUsage") or {}
    return {
        model: read_anthropic_usage(usage, _MODEL_USAGE_KEYS) for model, usage in usages.items()
    }


def _reported_total(
    result: dict[str, Any], turns: Sequence[Turn], main_model: str, *, interrupted: bool
) -> Tokens:
    """Return the tokens in the final report, but never fewer than the turns add up to.

    The total is exact only if the report covers every turn and the agent was not interrupted.
    """
    # `modelUsage` has side models, and the last turn before a budget stop. `usage` has neither.
    by_model = _read_model_usage(result)
    main_usage = read_anthropic_usage(result.get("usage"))
    reported = Tokens.sum(by_model.values()) if by_model else main_usage

    main_turns = [turn.tokens for turn in turns if not turn.subagent]
    if interrupted and main_turns and Tokens.sum(main_turns).context > main_usage.context:
        # Versions differ on the request that was cut off: one omits it, one guesses its output.
        parts = [main_usage, main_turns[-1]]
        if main_model in by_model:
            parts += [usage for model, usage in by_model.items() if model != main_model]
        reported = Tokens.sum(parts)

    total = larger_of_each(reported, Tokens.sum(turn.tokens for turn in turns))
    return total.inexact() if interrupted or total != reported else total


def _was_interrupted(result: Event) -> bool:
    return str(result.get("terminal_reason")).startswith("aborted")


def _reported_cost(result: Event, turns: list[Turn]) -> float | None:
    """Return the cost in the final report, or None where that figure cannot be trusted."""
    for usage in (result.get("modelUsage") or {}).values():
        # For a model that it does not know, Claude Code makes a price up.
        if usage.get("costBasis") == "unknown":
            return None
    cost: float | None = result.get("total_cost_usd")
    # It prices only the replies that ended, and one that was cut off was not free.
    if _was_interrupted(result) and turns and not cost:
        return None
    return cost
