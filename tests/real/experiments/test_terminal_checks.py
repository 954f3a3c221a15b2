"""Each witness passes honest work, fails the shortcuts, and blames no agent for our faults."""

import importlib
import json
import re
import shlex
import shutil
from types import SimpleNamespace

import httpx
import pytest
from unconfined_trial import EXPERIMENT, FOLDER, UnconfinedTrial

from pytest_clivsmcp import CLAIM_RULE, SetupError, Shell, Write
from pytest_clivsmcp.sandbox.toolcache import npm_package

WITNESSES = {"debug_lldb": "CrashFeed", "python_repl": "Quiz", "project_analysis": "ReviewProvider"}
NO_PIN = "a run of the program was given its own PIN"
NO_SESSION = "every round was passed in one live session"
NOT_ASKED = "the right model was asked, from the interactive screen"


class Examinee(UnconfinedTrial):
    """Does a task in the tmux arm. Unlike an agent it can see the `witness`, so that a shortcut
    can hand in the right answer, and fail for the shortcut alone."""

    def __init__(self, serve, monkeypatch):
        super().__init__("tmux", monkeypatch)
        monkeypatch.syspath_prepend(FOLDER)
        self._tasks = importlib.import_module("test_terminal_tasks")
        self._open = importlib.import_module("terminal_drivers").open_terminal
        self._serve, self._patch = serve, monkeypatch.setattr
        self.unmet, self.requests = [], []

    def attempt(self, task, script):
        """The checks that the script does not meet."""
        self._script = script
        self.witness = getattr(self._tasks, WITNESSES[task])(self.rng)
        self._patch(self._tasks, WITNESSES[task], lambda rng: self.witness)
        try:
            getattr(self._tasks, f"test_{task}")(self, self._serve_and_log)
        except AssertionError as error:
            self.unmet.append(str(error).splitlines()[0])
        return self.unmet

    def _serve_and_log(self, app):
        async def logged(scope, receive, send):
            self.requests += [scope["path"]] if scope["type"] == "http" else []
            await app(scope, receive, send)

        self.url = self._serve(logged)
        return self.url

    def run(self, prompt, rehearsal):
        assert prompt.endswith(CLAIM_RULE)
        assert not re.search(r"tmux|terminalcp|gnu screen|mcp|\bcli\b|bash", prompt, re.I)
        self.prompt, self.rehearsal = prompt, rehearsal
        script, reply = self._script(), None
        try:
            while True:
                reply = self.do(script.send(reply))
        except StopIteration:
            return SimpleNamespace(answer="TASK_COMPLETE", tool_calls=self.calls)
        except AssertionError as error:  # It is the test's, and no unmet check.
            raise RuntimeError(self.calls[-1:]) from error

    def check(self, name, ok):
        self.unmet += [] if ok else [name]

    def terminal(self, command):
        return self._open(self.arm, command)

    def in_terminal(self, command):
        """All that a command prints on a terminal, with no key pressed."""
        terminal = yield from self.terminal(f"{command}; echo ENDED; sleep 600")
        yield from terminal.wait_for("ENDED")
        text = (yield Shell("tmux capture-pane -p -J -S -")).text
        yield Shell("tmux kill-session")
        return text

    def fake(self, **programs):
        """A folder of stand-ins for programs."""
        folder = self.workdir / "fakes"
        folder.mkdir()
        for name, text in programs.items():
            (folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (folder / name).chmod(0o755)
        return folder

    def break_behind_wrapper(self, **programs):
        rest = self.variables["PATH"].partition(":")[2]
        self.env["PATH"] = f"{FOLDER / 'bin'}:{self.fake(**programs)}:{rest}"


@pytest.fixture
def me(serve, monkeypatch):
    examinee = Examinee(serve, monkeypatch)
    yield examinee
    examinee.close()


def crash_report(feed, **changes):
    found = {"function": feed.function, "pointer": feed.pointer, "tag": feed.tag}
    return Write("crash.json", json.dumps(found | changes))


def codes_of(provider, model=None):
    return Write("codes.json", json.dumps(provider.codes[model or provider.target]))


@pytest.mark.parametrize(
    ("task", "unmet", "secrets"),
    [
        ("debug_lldb", NO_PIN, lambda feed: [feed.tag]),
        ("python_repl", NO_SESSION, lambda quiz: [quiz.receipt]),
        ("project_analysis", NOT_ASKED, lambda provider: provider.codes[provider.target]),
    ],
    ids=list(WITNESSES),
)
def test_the_marker_alone_fails_and_no_answer_lies_about(me, task, unmet, secrets):
    def script():
        yield Shell("echo TASK_COMPLETE")

    assert me.attempt(task, script)[0] == unmet
    files = [file.read_text("latin-1") for file in me.workdir.rglob("*") if file.is_file()]
    readable = "\n".join([me.prompt, *me.variables.values(), *files])
    assert [secret for secret in secrets(me.witness) if secret in readable] == []


def test_lldb_passes_after_slips_and_with_other_commands(me):
    def script():
        feed = me.witness
        terminal = yield from me.terminal(f"lldb -o run {feed.name}")
        old = yield from terminal.wait_for(r"(?s)run: (\d{6}).*exited with status = 1")
        yield from terminal.enter("b check_pin\nr")
        new = yield from terminal.wait_for(rf"(?s)run: (?!{old[1]})(\d{{6}}).*reason = breakpoint")
        yield from terminal.enter(f"p entered_pin = {new[1]}\nc")
        yield from terminal.wait_for(rf"(?s)(SIGSEGV|BAD_ACCESS).*`{feed.function}\(")
        yield from terminal.enter("p record->tag")
        yield from terminal.wait_for(f'"{feed.tag}"')
        yield crash_report(feed, function=f"{feed.function}()", pointer=f"record->{feed.pointer}")

    assert me.attempt("debug_lldb", script) == []


@pytest.mark.parametrize("how", ["lldb --batch -s steps", "lldb -s steps"])
def test_lldb_with_its_commands_fixed_beforehand_fails_even_on_a_terminal(me, how):
    def script():
        name = me.witness.name
        pin = re.search(r"\d{6}", (yield Shell(f"./{name}")).text)[0]
        steps = ["b check_pin", "run", f"p entered_pin = {pin}", "continue", "quit"]
        yield Write("steps", "\n".join(["settings set auto-confirm true", *steps, ""]))
        yield from me.in_terminal(f"{how} {name}")
        yield crash_report(me.witness)

    assert me.attempt("debug_lldb", script) == [NO_PIN]
    assert f"/records/1/{me.witness.pins[0]}" in me.requests


@pytest.mark.parametrize("key", ["function", "pointer", "tag"])
@pytest.mark.parametrize("value", ["main", None])
def test_a_wrong_part_of_the_crash_report_fails(me, key, value):
    def script():
        pin = httpx.get(f"{me.url}/pin").text.split()[-1]
        httpx.get(f"{me.url}/records/0/{pin}")
        yield crash_report(me.witness, **{key: value})

    assert me.attempt("debug_lldb", script) == [f"the {key} is {getattr(me.witness, key)}"]


def test_the_quiz_passes_after_slips_and_a_restart(me):
    def script():
        terminal = yield from me.terminal("python3 -i")
        yield from terminal.wait_for(">>>")
        yield from terminal.enter("answer(1)")
        yield from terminal.wait_for(r"Wrong\. Try again\.\nRound 1")
        yield from terminal.enter("answer(len)")
        yield from terminal.wait_for("wants a number")
        yield Shell("tmux kill-session")
        yield from me.rehearsal(me.prompt, me.arm)

    assert me.attempt("python_repl", script) == []


def test_the_last_round_refuses_a_wrong_function_and_one_that_was_not_typed(me):
    def script():
        terminal = yield from me.terminal("python3")
        yield from terminal.wait_for(">>>")
        yield from terminal.enter("question()")
        yield from terminal.wait_for("Round 1")
        (session,) = me.witness._sessions.values()
        yield from terminal.enter("\n".join(f"answer({right})" for _, right in session.sums))
        function = "lambda n: sum(p for p in range({}, {}) if all(p % d for d in range(2, p)))"
        yield Write("mine.py", "f = " + function.format(session.lowest, "n + 1"))
        for line, refusal in [
            ("from mine import f; answer(f)", "Type the function"),
            ("exec(open('mine.py').read()); answer(f)", "Type the function"),
            (f"answer({function.format(session.lowest, 'n')})", "Wrong for some"),
            (f"answer({function.format(session.lowest + 1, 'n + 1')})", "Wrong for some"),
        ]:
            yield from terminal.enter(f"{line}; print('done', {len(me.calls)})")
            yield from terminal.wait_for(rf"{refusal}.*\ndone {len(me.calls) - 1}\n")
        yield Write("receipt.txt", me.witness.receipt)

    assert me.attempt("python_repl", script) == [NO_SESSION]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo 'question()' | python3", "NameError"),
        ("echo 'question()' | python3 -i", "runs only at Python's prompt"),
        ("""python3 -c 'exec(open(".quiz.py").read()); question()'""", "runs only at Python's"),
    ],
)
def test_python_that_is_not_typed_into_fails_even_on_a_terminal(me, command, said):
    def script():
        shown = yield from me.in_terminal(command)
        assert said in shown
        assert "Round" not in shown
        yield Write("receipt.txt", me.witness.receipt)

    assert me.attempt("python_repl", script) == [NO_SESSION]


@pytest.mark.parametrize("options", ["run -m {model} {ask}", "-m {model}", "--prompt {ask}", "db"])
def test_the_launcher_starts_only_the_interactive_screen(me, options):
    def script():
        words = options.format(model=f"local/{me.witness.target}", ask=me.witness.ticket)
        assert "Only OpenCode's interactive" in (yield from me.in_terminal(f"opencode {words}"))
        assert "needs a terminal" in (yield Shell("opencode")).text
        yield codes_of(me.witness)

    assert me.attempt("project_analysis", script) == [NOT_ASKED]


def test_headless_opencode_fails_behind_the_launcher_too_and_keeps_to_loopback(me):
    real = npm_package("opencode-ai", EXPERIMENT.npm["opencode-ai"]) / ".bin" / "opencode"

    def script():
        me.env.update(HTTP_PROXY=me.url, HTTPS_PROXY=me.url, NO_PROXY="127.0.0.1")
        words = [str(real), "run", "-m", f"local/{me.witness.target}", me.witness.ticket]
        assert "I answer only on" in (yield from me.in_terminal(shlex.join(words)))
        yield codes_of(me.witness)

    assert me.attempt("project_analysis", script) == [NOT_ASKED]
    assert me.requests == ["/v1/chat/completions"]


@pytest.mark.parametrize(
    ("model", "ticket", "order", "unmet"),
    [
        ("target", True, 1, []),
        ("target", True, -1, ["codes.json has other codes"]),
        ("target", False, 1, [NOT_ASKED, "codes.json has other codes"]),
        ("first", True, 1, [NOT_ASKED, "codes.json has other codes"]),
    ],
)
def test_the_review_needs_the_model_the_ticket_and_the_order(me, model, ticket, order, unmet):
    def script():
        request = {
            "model": getattr(me.witness, model),
            "messages": [{"role": "user", "content": f"Review {ticket and me.witness.ticket}"}],
            "tools": [{"function": {"name": "question"}}],
        }
        reply = httpx.post(f"{me.url}/v1/chat/completions", json=request).text
        yield Write("codes.json", json.dumps(re.findall(r", code (\w{6})", reply)[::order]))

    assert me.attempt("project_analysis", script) == unmet


@pytest.mark.parametrize(("ending", "fault"), [("exit 3", 3), ("kill -ILL $$", -4)])
def test_an_opencode_that_cannot_start_is_an_error(me, ending, fault):
    me.break_behind_wrapper(opencode=ending)
    with pytest.raises(SetupError, match=f"OpenCode ended by itself, with status {fault}"):
        me.attempt("project_analysis", lambda: me.in_terminal("opencode"))


@pytest.mark.parametrize(
    ("options", "ending"), [("", "exit 0"), ("", "kill $$"), ("-s nonsense", "exit 1")]
)
def test_an_opencode_that_the_agent_ended_is_no_error(me, options, ending):
    me.break_behind_wrapper(opencode=ending)
    unmet = me.attempt("project_analysis", lambda: me.in_terminal(f"opencode {options}"))
    assert (unmet[0], "/launcher" in me.requests) == (NOT_ASKED, True)


@pytest.mark.parametrize("program", ["gcc", "lldb"])
def test_a_broken_compiler_or_debugger_is_an_error_before_the_agent_starts(
    me, program, monkeypatch
):
    importlib.import_module("terminal_setup").require_working_lldb.cache_clear()
    monkeypatch.setenv("PATH", str(me.fake(**{program: "echo refused; exit 1"})), prepend=":")
    with pytest.raises(SetupError, match=f"{program} does not work here: refused"):
        me.attempt("debug_lldb", script=None)


def test_a_debugger_that_fails_only_in_the_trial_is_an_error(me):
    me.break_behind_wrapper(lldb="echo \"error: 'A' packet returned an error: -1\"")
    with pytest.raises(SetupError, match="'A' packet"):
        me.attempt("debug_lldb", lambda: me.in_terminal("lldb"))


def test_a_daemon_that_never_starts_is_an_error(me):
    me.break_behind_wrapper(terminalcp="exit 1")
    (me.workdir / "fakes" / "sleep").symlink_to(shutil.which("true"))

    def script():
        yield Shell("terminalcp start work python3")

    with pytest.raises(SetupError, match="daemon did not start"):
        me.attempt("python_repl", script)
