"""Entries of `hosts`, and the parts of the macOS sandbox that any system can run."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from starlette.responses import PlainTextResponse

from pytest_clivsmcp.config.hosts import Host
from pytest_clivsmcp.sandbox import seatbelt
from pytest_clivsmcp.sandbox.gateway import Gateway


@pytest.mark.parametrize(
    ("entry", "host"),
    [
        (" API.Example.com. ", ("api.example.com", None)),
        ("*.example.com:8443", ("*.example.com", 8443)),
        ("127.0.0.1:5432", ("localhost", 5432)),
        ("[::1]:5432", ("localhost", 5432)),
        ("10.0.0.5:22", ("10.0.0.5", 22)),
    ],
)
def test_an_entry_is_read(entry, host):
    assert Host.parse(entry) == host


@pytest.mark.parametrize(
    "entry", ["https://example.com", "example.com/api", "", "a, b", "a:0", "a:70000", "*:443"]
)
def test_what_is_no_host_is_refused_with_examples(entry):
    with pytest.raises(ValueError, match="localhost:5432"):
        Host.parse(entry)


def test_a_pattern_covers_neither_its_domain_nor_a_lookalike():
    names = ["a.b.example.com", "example.com", "badexample.com", "a.example.com.evil.test"]
    assert [Host("*.example.com").covers(name) for name in names] == [True, False, False, False]


@pytest.mark.parametrize("tunnel", [[], ["--proxytunnel"]])
def test_the_proxy_passes_on_only_what_is_allowed(serve, tunnel):
    allowed, other = serve(PlainTextResponse("open")), serve(PlainTextResponse("private"))
    with closing(Gateway()) as gateway:
        gateway.allow([Host.of_url(allowed)])
        curl = ["curl", "-s", "--proxy", gateway.variables()["http_proxy"], *tunnel]
        done = subprocess.run([*curl, allowed, other], capture_output=True, text=True)
    assert (done.stdout, gateway.refused) == ("open", [Host.of_url(other)])


def test_the_seatbelt_profile_closes_what_bubblewrap_does(monkeypatch):
    monkeypatch.setattr(seatbelt, "_listening_ports", lambda: {5432, 8000})
    project = Path('/Users/a "b"/project')
    *options, profile = seatbelt.wrapper(
        shown=[project, project / "x/bin"],
        hidden=[project / "x", project / ".env"],
        own=Path("/private/tmp/cvm-1"),
        hosts=[Host("localhost", 8000)],
    )
    paths = dict(option.split("=", 1) for option in options if option.startswith("PATH"))
    rules = [
        (line.split()[0], paths[line.split('"')[1]])
        for line in profile.splitlines()
        if "PATH" in line
    ]
    assert [(verb, path) for verb, path in rules if "Users" in path] == [
        ("(allow", str(project)),
        ("(deny", f"{project}/.env"),
        ("(deny", f"{project}/x"),
        ("(allow", f"{project}/x/bin"),
    ]
    assert profile.count("(") == profile.count(")")
    assert profile.endswith('(deny network-outbound (remote tcp "localhost:5432"))')
    for absent in ("Users", "localhost:8000", "SecurityServer", "mDNSResponder", 'remote ip "*'):
        assert absent not in profile
