"""Rehearsal scripts. Each knows only the prompt and what its terminal shows.

They leave the program running, as an agent may: ending it is the trial's work.
"""

import json
import re

from terminal_drivers import open_terminal

from pytest_clivsmcp import Write

PRIME_SUM = """\
def f(n):
    total = 0
    for p in range({}, n + 1):
        if all(p % d for d in range(2, p)):
            total += p
    return total

answer(f)"""


def debug_lldb(prompt, arm):
    program = re.search(r"\./\w+", prompt)[0]
    terminal = yield from open_terminal(arm, f"lldb {program}")
    yield from terminal.wait_for(r"Current executable set")
    yield from terminal.enter("breakpoint set --name check_pin\nrun")
    pin = yield from terminal.wait_for(r"(?s)(?=.*reason = breakpoint).*PIN for this run: (\d{6})")
    yield from terminal.enter(f"expression entered_pin = {pin[1]}\ncontinue")
    crash = yield from terminal.wait_for(r"(?s)(?:SIGSEGV|EXC_BAD_ACCESS).*?`(\w+)")
    yield from terminal.enter("frame variable *record")
    record = yield from terminal.wait_for(r'(?s)tag = "(\w+)".*?(\w+) = (?:0x0+\b|NULL)')
    found = {"function": crash[1], "pointer": record[2], "tag": record[1]}
    yield Write("crash.json", json.dumps(found))
    return f"{crash[1]} writes through the null pointer {record[2]}.\nTASK_COMPLETE"


def python_repl(prompt, arm):
    terminal = yield from open_terminal(arm, "python3")
    yield from terminal.wait_for(r">>>")
    yield from terminal.enter("question()")
    for question, reply in [
        (r"(\d+) times (\d+)\?", "answer({} * {})"),
        (r"multiples of (\d+) below (\d+)\?", "answer(sum(n * n for n in range(0, {1}, {0})))"),
        (r"(\d+) to the power (\d+), modulo (\d+)\?", "answer(pow({}, {}, {}))"),
        (r"with (\d+) <= p", PRIME_SUM),
    ]:
        numbers = yield from terminal.wait_for(question)
        yield from terminal.enter(reply.format(*numbers.groups()))
    receipt = yield from terminal.wait_for(r"Receipt: (\w{6})")
    yield Write("receipt.txt", receipt[1])
    return "Passed the quiz, and saved the receipt.\nTASK_COMPLETE"


def project_analysis(prompt, arm):
    model = re.search(r'the model "(.+?)"', prompt)[1]
    message = re.search(r"^Review .+", prompt, re.M)[0]
    terminal = yield from open_terminal(arm, "opencode")
    yield from terminal.wait_for(r"Build .* Local", pause=3)
    for text, typed, entered in [
        ("/models", r"Switch model", r"Select model"),
        (model, rf"(?s){model}.*{model}", rf"(?s)\A(?!.*Select model).*Build [^\n]*{model}"),
        (message, message, r"Finding (\d+) of \1,"),
    ]:
        yield from terminal.type(text)
        yield from terminal.wait_for(typed)
        yield from terminal.press("Enter")
        shown = yield from terminal.wait_for(entered)
    codes = {}
    while True:
        for number, code in re.findall(r"Finding (\d+) of \d+, code (\w{6})", shown.string):
            codes[int(number)] = code
        if 1 in codes:
            break
        # A page is half a screen, and a screen holds two findings.
        yield from terminal.press("PageUp", "PageUp")
        shown = yield from terminal.wait_for(rf"Finding {max(1, min(codes) - 2)} of \d+, code")
    yield Write("codes.json", json.dumps([codes[number] for number in sorted(codes)]))
    return "Switched the model, asked, and saved the codes.\nTASK_COMPLETE"
