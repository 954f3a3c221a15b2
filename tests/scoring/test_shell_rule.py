"""Whether a shell command stays on the arm's surface."""

import json
import os
import random
import shutil
import subprocess

import pytest

from helpers import CASES
from pytest_clivsmcp import Surface
from pytest_clivsmcp.scoring.shell_rule import judge_shell

# Constructed commands with model-labelled verdicts.
LABELLED = [json.loads(line) for line in (CASES / "shell.jsonl").read_text("utf-8").splitlines()]


def judge(command, cli="gh", **keys):
    return judge_shell(command, Surface(kind="cli", tools=["Bash"], commands=[cli], **keys))


@pytest.mark.parametrize("case", LABELLED, ids=lambda case: case["why"])
def test_labelled_command(case):
    judgement = judge(case["command"], case["cli"])
    assert (judgement.verdict == "in") == case["in_surface"], judgement.reason
    assert judgement.single == case["single_command"]


@pytest.mark.parametrize(
    ("command", "verdict", "reason"),
    [
        ("gh api x | base64 -d", "out", "starts base64"),
        ("gh a | gh b | gh c\nrm x > y", "out", "starts rm"),
        ("gh a | gh b | gh c\ngh d > y", "in", "starts only gh"),
        ("gh a <<EOF; gh b\ntext\nEOF", "in", "starts only gh"),
        ("gh a <<EOF\n  $(date)\nEOF", "out", "command substitution"),
        ("gh a <<EOF\n`date`\nEOF", "out", "command substitution"),
        ("gh a <<'EOF'\n  EOF\nrm x\nEOF", "in", "starts only gh"),
        ("gh a <<EOF\nE\\\nOF\nrm x\nEOF", "unparsed", "end of a heredoc"),
        ("gh a <<'EOF'\nnever closed", "unparsed", "never closed"),
        ("gh\\\nx a", "out", "starts ghx"),
        ('gh "$\\\n(date)"', "out", "command substitution"),
        ("gh ${a[$(date)]}", "out", "command substitution"),
        ("gh ${a@P}", "unparsed", "cannot be shown"),
        ("gh a {fd}>x", "out", "assigns a variable"),
        ("gh a < /dev/tcp/localhost/1", "out", "network connection"),
        ("for n in 1; do gh $n; done", "out", "uses a loop"),
        ("gh " + "x" * 300_000, "unparsed", "over 200,000 bytes"),
        ("gh a \ud800", "in", "starts only gh"),
        (" && ".join(["gh a"] * 3000), "in", "starts only gh"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_reason_names_what_to_fix(command, verdict, reason):
    judgement = judge(command)
    assert judgement.verdict == verdict
    assert reason in judgement.reason


TEXT = "$(cat <<'EOF'\nIt's `id`, $(id) and \"1)\".\n\nEOF\n)"


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        (f'gh a --body "{TEXT}"', "in"),
        (f'gh a --title "{TEXT}" -f body="Before {TEXT} after" | gh b', "in"),
        ('gh a "$(cat <<-"END"\n\ttext\n\tEND\n  )"', "in"),
        (f"gh a {TEXT}", "out"),
        (f'gh a "{TEXT}$(id)"', "out"),
        (f'gh a "{TEXT}"; rm x', "out"),
        ('gh a "$(cat <<EOF\ntext\nEOF\n)"', "out"),
        ("gh a \"$(cat file <<'EOF'\ntext\nEOF\n)\"", "out"),
        ("gh a \"$(cat <<'EOF' | sh\nid\nEOF\n)\"", "out"),
        ("gh a \"$(cat <<'EOF'\ntext\nEOF\nid)\"", "out"),
        ("gh a \"$(cat <<'EOF'\nEOF)$(id)\nEOF\n)\"", "out"),
        ("gh a # \"$(cat <<'EOF'\nid\nEOF\n)\"", "out"),
    ],
)
def test_a_quoted_heredoc_in_a_substitution_is_only_text(command, verdict):
    assert judge(command).escapes == (verdict == "out")


def test_such_text_is_one_command_and_can_be_forbidden():
    assert judge(f'gh a "{TEXT}"').single
    assert judge("gh \"$(cat <<'EOF'\nalias\nEOF\n)\"", forbid=["alias"]).verdict == "out"


def test_helpers_are_in_surface():
    assert judge("gh a; sleep 1 | gh b", helpers=["sleep"]).reason == "starts only gh, sleep"


@pytest.mark.parametrize("entry", ["run-code", "pw run-code"])
@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("pw run-code 'x'", "out"),
        ("pw open x && pw run-code y", "out"),
        ("pw --raw run-code x", "out"),
        ("pw -s=one run-code x", "out"),
        ("pw -s one run-code x", "out"),
        ("pw 'run'-\"code\" x", "out"),
        ("pw 2>/dev/null run-code x", "out"),
        ("pw run-{code,} x", "unparsed"),
        ("pw ${X:-run-code} x", "unparsed"),
        ("pw --raw ${X:-run-code} x", "unparsed"),
        ("pw fill e5 run-code", "in"),
        ("pw fill e5 $NAME", "in"),
        ("pw --raw goto http://x/?a=1", "in"),
        ("pw run-coder", "in"),
    ],
)
def test_forbidden_subcommand(entry, command, verdict):
    assert judge(command, "pw", forbid=[entry]).verdict == verdict


def test_forbidden_subcommand_of_two_words():
    assert judge("gh -R o/r issue delete 1", forbid=["gh issue delete"]).verdict == "out"
    assert judge("gh issue view delete", forbid=["gh issue delete"]).verdict == "in"


def test_single_cli_command_is_part_of_validity_when_asked_for():
    assert judge("gh a; gh b", single_cli_command=True).verdict == "out"
    assert judge("gh a", single_cli_command=True).verdict == "in"


PIECES = [
    *["gh"] * 6,
    *[" "] * 8,
    *["\ngh ", "; gh ", " | gh ", " && gh ", " a", " 'b c'", ' "d e"', " > out", " 2>&1"] * 2,
    *["other", " other", "\nother", "\n", "\\\n", "\\", "\\ ", "\r", "\t", ";", ";;", "&", "|"],
    *["'", '"', "#", " #", "$", "$(", "(", ")", "`", "${", "}", "{", "$'", "==", " ==", "=", "-"],
    *["$(other)", "`other`", "${V:-", "${V#", "$V", "<(other)", "<", ">", "<<<", "2", "!", "é"],
    *[" <<EOF", " <<'EOF'", " <<-EOF", "\nEOF", "\nEOF\n", "\n\tEOF\n", "\n EOF\n", "\nEOF x"],
]


def any_command(rng):
    return "gh " + "".join(rng.choices(PIECES, k=rng.randint(1, 9)))


def command_with_a_text(rng):
    """A substitution of a quoted heredoc, with stray pieces around and within it."""
    parts = ["gh ", '"', "$(cat <<'EOF'", "\n", "\nEOF", "\n", ")", '"']
    return "".join(part + rng.choice(PIECES) * (rng.random() < 0.25) for part in parts)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "share"), [(any_command, 1), (command_with_a_text, 0.3)])
def test_bash_starts_nothing_else_for_commands_judged_in(tmp_path, make, share):
    """With an empty PATH, bash tells its not-found handler of every program that it starts."""
    rng = random.Random(int(os.environ.get("SHELL_RULE_SEED", "1")))
    handler = tmp_path / "handler.sh"
    # A cat that is given no file can only print its heredoc.
    handler.write_text(
        'command_not_found_handle() { [ "$*" = cat ] || printf "%s\\0" "$1" >&9; }\nexec 9>&1\n'
    )
    bash = shutil.which("bash")

    def started(command):
        done = subprocess.run(
            [bash, "-c", f"exec >/dev/null\n{command}"],
            cwd=tmp_path,
            env={"PATH": "/nonexistent", "BASH_ENV": str(handler)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
        return set(done.stdout.decode().split("\0")[:-1])

    assert started("gh a `other`") == {"gh", "other"}, "this bash cannot be observed"
    accepted = 0
    examples = round(share * int(os.environ.get("SHELL_RULE_EXAMPLES", "2000")))
    for _ in range(examples):
        command = make(rng)
        if judge(command).verdict == "in":
            accepted += 1
            assert started(command) <= {"gh"}, repr(command)
    assert accepted > examples / 6
