"""Finding the calls of one trial that a change to the tool would have made cheaper."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..records.tools import Waste, WasteKind
from ..records.transcript import ToolCall, Transcript, saved_output_in
from .savings import Cuts, Savings
from .tool_names import HELP, has_failed, names_no_such_tool, read_backs
from .words import plain, plain_words, words_in, written_in

# The tokens from which a reply counts as large.
LARGE_REPLY = 500
# From this many calls to one tool, a batch is worth suggesting.
FEWEST_IN_A_BATCH = 4
SAVED = "saved to a file"
CUT = "cut short"

# About what the shortest reply takes, with the agent's wrapping.
_LEAST_REPLY_TOKENS = 30
# No text has more tokens than this for a character. The rest of a turn's growth is the agent's own.
_MOST_TOKENS_PER_CHARACTER = 1
# How Claude Code, Codex and OpenCode mark the place where they cut a reply.
_CUT_MARK = re.compile(r"\d+ (?:characters|chars|lines|tokens|bytes) truncated|OUTPUT TRUNCATED")
_ERROR_LINE = re.compile(r"error|fatal|invalid|unknown|missing|not found|no such", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"Exit code \d+|#+ Error|Traceback .*|")
_ERROR_TAGS = re.compile(r"</?tool_use_error>")
# What differs between two errors of one kind: a quoted value, a number or an id.
_PARTICULARS = re.compile(r"""'(?!-)[^'\n]*'|"(?!-)[^"\n]*"(?!:)|(?<![\w-])(?=[\w-]*\d)[\w-]+""")
_ERROR_LIMIT = 160


class WasteFinder:
    """Looks through one trial's calls. `names` has the tools that each call used, by its index."""

    def __init__(
        self, transcript: Transcript, names: Sequence[list[str]], savings: Savings
    ) -> None:
        self._calls = transcript.tool_calls
        self._answer = transcript.answer
        self._savings = savings
        # A subagent's calls are left out, since their replies' sizes are not known.
        self._names = {
            index: names[index] for index in sorted(savings.reply_tokens) if names[index]
        }

    def all(self) -> list[Waste]:
        """Return the waste of every kind."""
        return [*self._large_replies(), *self._failures(), *self._help(), *self._series()]

    def _waste(
        self, kind: WasteKind, tool: str, cause: str, indexes: list[int], cuts: Cuts
    ) -> Waste:
        """Describe the waste in these calls. The one with the largest reply shows it."""
        largest = max(indexes, key=self._savings.reply_tokens.__getitem__)
        return Waste(
            kind=kind,
            tool=tool,
            cause=cause,
            call_number=largest + 1,
            calls=len(indexes),
            size=round(self._savings.reply_tokens[largest]),
            saving=self._savings.of(cuts).rounded(),
        )

    def _large_replies(self) -> Iterator[Waste]:
        """Price each large reply against one that holds only the words that the model used."""
        savers = read_backs(self._calls)
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index, names in self._names.items():
            call = self._calls[index]
            cause = _what_the_agent_did(call.result or "")
            tokens = min(
                self._savings.reply_tokens[index], call.result_size * _MOST_TOKENS_PER_CHARACTER
            )
            # Which command of a chain printed what cannot be told.
            has_one_source = len(set(names)) == 1 and not names[0].endswith(HELP)
            if has_one_source and (cause or tokens >= LARGE_REPLY) and not has_failed(call):
                groups[names[0], cause].append(index)
        if not groups:
            return
        last_uses = self._last_use_of_each_word()
        for (tool, cause), indexes in groups.items():
            readers = [reader for reader, saver in savers.items() if saver in indexes]
            excess = {}
            for index in indexes:
                sources = [index, *(reader for reader in readers if savers[reader] == index)]
                needed = sum(self._tokens_used(source, last_uses) for source in sources)
                excess[index] = self._savings.reply_tokens[index] - needed - _LEAST_REPLY_TOKENS
            cuts = Cuts(replies=excess, dropped=readers)
            waste = self._waste("large_reply", tool, cause, indexes, cuts)
            if waste.saving.tokens > 0:
                yield waste

    def _last_use_of_each_word(self) -> dict[str, int]:
        """Return the index of the last call in which the model wrote each word."""
        last_uses = {}
        texts = [*map(written_in, self._calls), self._answer]
        for index, text in enumerate(texts):
            last_uses.update(dict.fromkeys(plain_words(text), index))
        return last_uses

    def _tokens_used(self, index: int, last_uses: dict[str, int]) -> float:
        """Return the tokens of a reply's words that the model wrote later, each counted once."""
        call = self._calls[index]
        characters = 0
        for word in set(words_in(call.result or "")):
            if last_uses.get(plain(word), -1) > index:
                characters += len(word) + 1
        share = min(1, characters / (call.result_size or 1))
        return share * self._savings.reply_tokens.get(index, 0)

    def _failures(self) -> Iterator[Waste]:
        """Price the calls that failed and were tried again, as if the first try had worked."""
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index, names in self._names.items():
            call = self._calls[index]
            tool = failed_tool(call, names)
            if tool is None or tool.endswith(HELP):
                continue
            later_names = set()
            for later, used in self._names.items():
                if self._calls[later].turn > call.turn:
                    later_names.update(used)
            if tool in later_names or (later_names and names_no_such_tool(call)):
                groups[tool, error_pattern(_error_in(call.result or ""))].append(index)
        for (tool, _), indexes in groups.items():
            error = _error_in(self._calls[indexes[0]].result or "")
            waste = self._waste("failed_call", tool, error, indexes, Cuts(dropped=indexes))
            yield waste.model_copy(update={"call_number": indexes[0] + 1})

    def _help(self) -> Iterator[Waste]:
        """Price the calls that only looked up help."""
        groups: dict[str, list[int]] = defaultdict(list)
        for index, names in self._names.items():
            if all(name.endswith(HELP) for name in names):
                groups[names[0].removesuffix(HELP)].append(index)
        for tool, indexes in groups.items():
            yield self._waste("repeated_help", tool, "", indexes, Cuts(dropped=indexes))

    def _series(self) -> Iterator[Waste]:
        """Price each series of calls to one tool, as if its first call had done the work of all."""
        indexes_by_tool: dict[str, list[int]] = defaultdict(list)
        for index, names in self._names.items():
            is_plain_use = len(set(names)) == 1 and not names[0].endswith(HELP)
            if is_plain_use and not has_failed(self._calls[index]):
                indexes_by_tool[names[0]].append(index)
        for tool, indexes in indexes_by_tool.items():
            members = []
            batched = []
            for series in self._split_into_series(indexes):
                first_turn = self._calls[series[0]].turn
                if len(series) >= FEWEST_IN_A_BATCH:
                    members += series
                    batched += [i for i in series if self._calls[i].turn != first_turn]
            if batched:
                waste = self._waste("repeated_call", tool, "", members, Cuts(batched=batched))
                if waste.saving.tokens > 0:
                    yield waste.model_copy(update={"call_number": members[0] + 1})

    def _split_into_series(self, indexes: list[int]) -> list[list[int]]:
        """Group one tool's calls, starting a new series at each that had to wait for a reply."""
        all_series = [[indexes[0]]]
        for index in indexes[1:]:
            if self._could_join(all_series[-1], index):
                all_series[-1].append(index)
            else:
                all_series.append([index])
        return all_series

    def _could_join(self, series: list[int], index: int) -> bool:
        """Say whether a call is for another item, which was known before the series began."""
        first_words = plain_words(written_in(self._calls[series[0]]))
        own_words = plain_words(written_in(self._calls[index])) - first_words
        if not own_words:
            return False
        learned = {word for word in own_words if self._is_in_replies(word, series[0], index)}
        if index == series[-1] + 1:
            # With no other call between, the word still means what it meant before the series.
            return all(self._is_in_replies(word, 0, series[0]) for word in learned)
        return not learned

    def _is_in_replies(self, word: str, start: int, end: int) -> bool:
        """Say whether any reply to the calls from `start` up to `end` has this word."""
        whole_word = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])", re.IGNORECASE)
        return any(whole_word.search(call.result or "") for call in self._calls[start:end])


def failed_tool(call: ToolCall, names: Sequence[str]) -> str | None:
    """Return which of the tools that a call used has failed, if the call has.

    In a chain, that is the last subcommand that the error names, or else the last of all.
    """
    if not names or not (has_failed(call) or names_no_such_tool(call)):
        return None
    error_words = plain_words((call.result or "")[-1000:])
    for name in reversed(names):
        if name.rpartition(" ")[2] in error_words:
            return name
    return names[-1]


def error_pattern(error: str) -> str:
    """Return an error without its particulars, so that errors of one kind are equal."""
    return _PARTICULARS.sub("_", error)


def _what_the_agent_did(reply: str) -> str:
    """Say whether the agent saved a reply to a file or cut it short. Return "" if neither."""
    if saved_output_in(reply):
        return SAVED
    if "truncated" in reply.lower() and _CUT_MARK.search(reply):
        return CUT
    return ""


def _error_in(reply: str) -> str:
    """Return the line of a reply that says what went wrong."""
    lines = []
    for line in _ERROR_TAGS.sub("", reply).splitlines():
        if not _SAYS_NOTHING.fullmatch(line.strip()):
            lines.append(line.strip())
    telling_lines = [line for line in lines if _ERROR_LINE.search(line)]
    if "Traceback (most recent call last)" in reply:
        telling_lines = lines[-1:]
    line = next(iter(telling_lines or lines), "(no message)")
    # Cut at a space, because half of a secret would get past redaction.
    if len(line) > _ERROR_LIMIT:
        line = line[:_ERROR_LIMIT].rpartition(" ")[0] + " ..."
    return line
