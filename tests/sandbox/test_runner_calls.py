"""Reading what a call of npx or uvx asks for."""

import shlex

import pytest

from pytest_clivsmcp.sandbox.runners import read_call


@pytest.mark.parametrize(
    ("call", "packages", "program"),
    [
        ("npx -y @a/b@latest", ["@a/b"], None),
        ("/opt/npx --yes --registry http://a.example a@^1.2", ["a@^1.2"], None),
        ("npx -p a --package=b@2 -- c", ["a", "b@2"], "c"),
        ("uvx a@latest", ["a"], "a"),
        ("uvx -q 'a[b,c]@1.2'", ["a[b,c]==1.2"], "a"),
        ("uvx -p 3.12 'a>=1'", ["a>=1"], "a"),
        ("uv tool run --with 'b>1,<3,c[d,e]' --from=a@1 f", ["a==1", "b>1,<3", "c[d,e]"], "f"),
        ("uvx --from git+https://a.example/b@main c", ["git+https://a.example/b@main"], "c"),
        ("uvx --with a python", ["a"], "python"),
    ],
)
def test_a_call_names_packages_and_a_program(call, packages, program):
    words = shlex.split(call)
    read = read_call([*words, "-p", "--from", "own"])
    assert (read.words, read.packages, read.program) == (words, packages, program)


@pytest.mark.parametrize(
    "call",
    [
        "npx --version",
        "npx -p",
        "npx --no-install a",
        "npx ./a",
        "npx a.tgz",
        "npx github:a/b",
        "uvx --from . a",
        "uvx --from a-1-py3-none-any.whl a",
        "uvx --with-editable b a",
        "uvx python",
        "uv run a",
        "pipx run a",
    ],
)
def test_other_calls_are_not_guessed_at(call):
    assert read_call(call.split()) is None
