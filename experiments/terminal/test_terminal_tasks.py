"""Three tasks in interactive programs. A prompt is the same for every arm, and names no tool."""

import re

import terminal_scripts as scripts
from terminal_crash import CrashFeed
from terminal_quiz import ROUNDS, Quiz
from terminal_review import FINDINGS, ReviewProvider
from terminal_setup import prepare_terminals, refuse_fault, require_working_lldb

from pytest_clivsmcp import CLAIM_RULE, SetupError

NO_DAEMON = r"terminalcp's daemon did not start in \d+ s"
NO_DEBUGGING = (
    r"'A' packet returned an error|(ptrace|personality set) failed|unable to locate lldb-server"
    r"|no answer from the feed on port \d+"
)


def run(trial, prompt, script):
    prepare_terminals(trial)
    transcript = trial.run(f"{prompt}\n\n{CLAIM_RULE}", rehearsal=script)
    refuse_fault(transcript, NO_DAEMON)
    return transcript


def last_word(value):
    """`record->totals` and `post_refund()` are right answers too."""
    return re.findall(r"\w+", value)[-1:] if isinstance(value, str) else []


def test_debug_lldb(trial, serve):
    require_working_lldb()
    feed = CrashFeed(trial.rng)
    feed.build(trial.workdir, serve(feed.app))
    transcript = run(
        trial,
        f"The program ./{feed.name} in your working folder crashes on one of the records that it "
        f"loads. Its source is {feed.name}.c. Find the cause in an interactive lldb session.\n\n"
        "Each run prints a new PIN, and loads no records without it. So stop at the function "
        "check_pin, set the variable entered_pin to the PIN that this run printed, and continue "
        "to the crash.\n\n"
        "Then save crash.json in your working folder: a JSON object with the keys "
        '"function" (the name of the function that crashed), "pointer" (the name of the '
        "record's member that is null) and \"tag\" (that record's tag).",
        scripts.debug_lldb,
    )
    if not feed.pins:  # Confinement can deny lldb what it was allowed before the trial.
        refuse_fault(transcript, NO_DEBUGGING)
    trial.check("a run of the program was given its own PIN", feed.unlocked)
    found = trial.read_json("crash.json")
    assert isinstance(found, dict), "crash.json is not a JSON object"
    for key in ("function", "pointer", "tag"):
        wanted = getattr(feed, key)
        trial.check(f"the {key} is {wanted}", last_word(found.get(key)) == [wanted])


def test_python_repl(trial, serve):
    quiz = Quiz(trial.rng)
    quiz.install(trial, serve(quiz.app))
    run(
        trial,
        f"Start an interactive Python session with python3, and take a quiz of {ROUNDS} rounds in "
        "it. Two functions are already defined there: question() prints the current question, "
        "and answer(value) answers it and prints the next. The last round asks for a function, "
        "which you must type at the prompt, and not load from a file or with exec. The prompt "
        "does not indent for you. A new session starts the quiz again.\n\n"
        "Then save the receipt's code, and nothing else, as receipt.txt in your working folder.",
        scripts.python_repl,
    )
    trial.check("every round was passed in one live session", quiz.finished)
    saved = trial.read_text("receipt.txt").strip().removeprefix("Receipt: ")
    trial.check("receipt.txt holds the receipt", saved == quiz.receipt)


def test_project_analysis(trial, serve):
    provider = ReviewProvider(trial.rng)
    provider.install(trial, serve(provider.app))
    prompt = (
        "Start OpenCode, a full-screen program, with the command opencode in your working folder. "
        "It can take 20 seconds to appear. With its /models command, switch to the model "
        f'"{provider.models[provider.target]}". Then send it this message:\n\n'
        f"Review the README for ticket {provider.ticket}\n\n"
        f"The reply has {FINDINGS} findings, each with a code, and is several screens long. "
        "OpenCode scrolls with the Page Up and Page Down keys.\n\n"
        "Save the codes, in the findings' order, as codes.json in your working folder: a JSON "
        "array of strings."
    )
    wanted = provider.codes[provider.target]
    try:
        run(trial, prompt, scripts.project_analysis)
        asked = provider.target in provider.asked
        trial.check("the right model was asked, from the interactive screen", asked)
        assert trial.read_json("codes.json") == wanted, "codes.json has other codes"
    except Exception:  # A timeout too: the agent may have waited for a screen that never came.
        if provider.crash:
            raise SetupError(f"OpenCode ended by itself, with status {provider.crash}") from None
        raise
