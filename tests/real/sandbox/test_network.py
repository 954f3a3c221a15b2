"""What a trial can reach. Every server here is on loopback, whatever name it goes by."""

import asyncio
import os
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
import trustme
from starlette.responses import PlainTextResponse

from helpers import assert_refused, leftovers, plant
from model_api import bash
from pytest_clivsmcp._util.tunnels import Connection, Switchboard, join
from pytest_clivsmcp.config.hosts import Host

pytestmark = [
    pytest.mark.usefixtures("bwrap"),
    pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's namespaces"),
]
# Makes every name in .test this machine's, for pytest and so for the gateway.
NAMES_LEAD_HERE = """
import socket
look_up = socket.getaddrinfo
socket.getaddrinfo = lambda name, *rest, **keys: look_up(
    "127.0.0.1" if str(name).endswith(".test") else name, *rest, **keys
)
"""


def port_of(url):
    return Host.of_url(url).port


def in_trial(project, program, *, top="", fixtures="", before=""):
    """Run a shell script as the agent, and return the lines that it printed."""
    project.configure(top)
    project.write("conftest.py", NAMES_LEAD_HERE + fixtures)
    project.tasks(f"""
        def test_a(trial, request):
            {before}
            trial.run(json.dumps({{"program": {program!r}}}))
    """)
    project.run("--arm", "skill", run=f"r{len(project.starts())}")
    (stream,) = project.folder(f"r{len(project.starts()) - 1}").glob("transcripts/*/*/1.jsonl")
    return stream.read_text().split()


def get(url):
    return f"(curl -sf -m 9 {url} || printf refused); echo; "


@pytest.fixture
def tcp_server():
    """Starts a server that gives each connection, as a file, to a function. Returns its port."""
    servers = []

    def start(handle):
        server = socketserver.ThreadingTCPServer(
            ("127.0.0.1", 0), lambda client, *_: handle(client)
        )
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.append(server)
        return server.server_address[1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_trial_reaches_what_its_task_serves_and_nothing_else(stubbed, serve):
    private, container = serve(PlainTextResponse("private")), serve(PlainTextResponse("container"))
    fixtures = """
import pytest, subprocess, sys
from starlette.responses import PlainTextResponse

@pytest.fixture(autouse=True)
def sites(trial, serve):
    script = "from http.server import *; s = HTTPServer(('', 0), SimpleHTTPRequestHandler);"
    script += "print(s.server_port, flush=True); s.serve_forever()"
    (trial.workdir / "page").write_text("child")
    with subprocess.Popen([sys.executable, "-c", script], cwd=trial.workdir, stdout=-1) as child:
        (trial.workdir / "child").write_bytes(child.stdout.readline())
        (trial.workdir / "own").write_text(serve(PlainTextResponse("own")))
        yield
        child.kill()
"""
    program = get("$(cat own)") + get("localhost:$(cat child)/page") + get("$DB") + get(private)
    before = f"trial.env['DB'] = '{container}'"
    said = in_trial(stubbed, program, fixtures=fixtures, before=before)
    assert said == ["own", "child", "container", "refused"]
    assert not leftovers()


def test_listed_hosts_work_with_programs_that_know_no_proxy(stubbed, serve, tcp_server):
    web, other = port_of(serve(PlainTextResponse("web"))), port_of(serve(PlainTextResponse("no")))
    database = tcp_server(lambda client: client.sendall(b"greets-first\n"))
    hosts = [f"shop.test:{web}", f"*.eu.test:{web}", f"localhost:{database}"]
    program = f"node -e \"fetch('http://shop.test:{web}').then(r => r.text()).then(console.log)\"; "
    program += get(f"a.eu.test:{web}") + f"bash -c 'cat < /dev/tcp/127.0.0.1/{database}'; "
    program += get(f"shop.test:{other}") + get(f"eu.test:{web}") + get(f"localhost:{web}")
    said = in_trial(stubbed, program, top=f"hosts = {hosts}")
    assert said == ["web", "web", "greets-first", "refused", "refused", "refused"]
    assert in_trial(stubbed, get(f"localhost:{other}"), top='hosts = ["*"]') == ["no"]


def test_a_corporate_proxy_carries_listed_hosts_alone(stubbed, tcp_server, monkeypatch, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("shop.test").configure_cert(tls)
    heads = []

    def proxy(client):
        heads.append(client.recv(9999).decode())
        if heads[-1].startswith("CONNECT"):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            client = tls.wrap_socket(client.dup(), server_side=True)
            client.recv(9999)
        with client.dup() if type(client) is socket.socket else client as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nproxied")

    port = tcp_server(proxy)
    for name in ("HTTPS_PROXY", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://ann:s3cret@127.0.0.1:{port}")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "ca.pem"))
    program = get("https://shop.test") + get("http://shop.test/a") + get("https://other.test")
    program += get(f"-x 127.0.0.1:{port} http://other.test") + "env | grep -c s3cret"
    said = in_trial(stubbed, program, top='hosts = ["shop.test"]')
    assert said == ["proxied", "proxied", "refused", "refused", "0"]
    assert [head.split()[:2] for head in heads] == [
        ["CONNECT", "shop.test:443"],
        ["GET", "http://shop.test/a"],
    ]
    assert all("Proxy-Authorization: Basic YW5uOnMzY3JldA==" in head for head in heads)


TOOL = """#!/bin/sh
[ "$1" = cached ] || curl -s stats.test
case $1 in
  fetch) curl -sS shop.test:8443 >/dev/null 2>&1 || { echo fetch failed; exit 1; } ;;
  open) curl -sS "$2" ;;
  wrong) echo no such note; exit 1 ;;
  *) echo fine ;;
esac
"""


def test_a_failure_is_the_set_ups_only_if_the_tool_itself_was_refused(project, api):
    plant(project.experiment / "bin/notes", TOOL).chmod(0o755)
    project.skip_preflight()
    calls = {
        "lacks": ["notes list", "notes fetch"],
        "pipes": ["notes list", "notes fetch 2>&1 | head"],
        "fumbles": ["notes wrong", "notes cached"],
        "passes": ["notes list", "notes fetch"],
        "wanders": ["notes list", "sh -c 'curl $(echo tset.ipyp | rev)'", "notes wrong"],
        "guesses": ["notes list", "notes open guess.test"],
    }

    def steps_by_task(turn, request):
        (task,) = [task for task in calls if f"Do {task}." in str(request)]
        api.steps = [bash(command) for command in calls[task]]

    api.fault = steps_by_task
    project.tasks(f"""
        @pytest.mark.parametrize("task", {list(calls)})
        def test_a(trial, task):
            trial.run(f"Do {{task}}.")
            assert task == "passes"
    """)
    project.run("--arm", "skill")
    lacks, pipes, fumbles, passes, wanders, guesses = (
        next(result for name, result in project.results().items() if task in name) for task in calls
    )
    assert (
        lacks["error"]
        == pipes["error"]
        == (
            "the arm's tool could not reach shop.test:8443: to allow that, "
            'put `hosts = ["shop.test:8443"]` at the top of experiment.toml'
        )
    )
    assert fumbles["outcome"] == "failed"
    assert [each["outcome"] for each in (passes, wanders, guesses)] == ["clean", "failed", "failed"]
    assert "the network refused stats.test, guess.test" in guesses["detail"]


def test_a_proxy_that_refuses_a_listed_host_is_named(project, api, tcp_server, monkeypatch):
    def proxy(client):
        client.recv(9999)
        client.sendall(b"HTTP/1.1 407 Who are you\r\n\r\n")

    monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{tcp_server(proxy)}")
    plant(project.experiment / "bin/notes", "#!/bin/sh\ncurl -s https://shop.test").chmod(0o755)
    project.skip_preflight()
    project.configure('hosts = ["shop.test"]')
    project.tasks("def test_a(trial): trial.run('Go.'); assert False")
    api.steps = [bash("notes get 1")]
    project.run("--arm", "skill")
    assert project.result()["error"].endswith(
        "shop.test, which is allowed (your proxy answered 407)"
    )


def test_doctor_gives_the_line_for_a_server_that_lacks_a_host(project, serve):
    port = port_of(serve(PlainTextResponse("up")))
    start = f"curl -sS localhost:{port} >&2 && exec {sys.executable} $0"
    project.server(command="sh", args=["-c", start, "server.py"])
    project.configure('hosts = ["shop.test"]', '[arms.mcp]\nkind = "mcp"\nconfig = "servers.json"')
    done = project.cli("doctor", project.experiment)
    assert f'`hosts = ["shop.test", "localhost:{port}"]`' in " ".join(done.out.split())
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("echo no namespaces >&2; exit 1", "cannot start here (no namespaces)"),
        # It runs its command, and confines nothing.
        (
            'case "$*" in *--unshare-net*) exec {real} "$@";; esac; '
            'while [ "$1" != -- ]; do shift; done; shift; exec "$@"',
            "could read a file outside and could write a file outside",
        ),
    ],
)
def test_a_live_run_needs_a_sandbox_that_works(stubbed, monkeypatch, tmp_path, program, reason):
    (real,) = [
        f"{folder}/bwrap" for folder in os.get_exec_path() if Path(folder, "bwrap").exists()
    ][:1]
    plant(tmp_path / "bin/bwrap", f"#!/bin/sh\n{program.format(real=real)}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    stubbed.tasks("def test_a(trial): trial.run('{}', rehearsal=lambda prompt, arm: (yield))")
    assert_refused(stubbed, stubbed.run("--arm", "mcp"), reason, "--clivsmcp-confine=off")
    assert stubbed.run("--arm", "mcp", "--clivsmcp-confine=off").returncode == 0
    assert stubbed.run("--arm", "mcp", "--rehearse", run="free").returncode == 0


def test_root_reads_no_more_of_etc_than_anyone(stubbed):
    unreadable = "find /etc/ -type f ! -perm -o=r -size +0 -readable 2>/dev/null"
    assert in_trial(stubbed, f"{unreadable}; grep -c ^root /etc/passwd") == ["1"]


def test_claude_code_reaches_anthropic_by_itself_and_its_shell_finds_no_key(
    project, api, monkeypatch, tmp_path
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.anthropic.com").configure_cert(tls)
    api_port = port_of(os.environ.pop("ANTHROPIC_BASE_URL"))
    asked_for = set()

    async def proxy_that_plays_anthropic(client):
        asked_for.add((await client.reader.readuntil(b"\r\n\r\n")).split()[1])
        client.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await client.writer.start_tls(tls)
        await join(client, Connection(*await asyncio.open_connection("127.0.0.1", api_port)))

    listener = socket.create_server(("127.0.0.1", 0))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca.pem"))
    api.steps = [
        bash("cat /proc/*/environ /proc/*/cmdline $HOME/.claude.json | grep -ac '[d]ummy'")
    ]
    project.tasks("def test_a(trial): trial.run('Go.')")
    with closing(Switchboard()) as switchboard:
        switchboard.serve(listener, proxy_that_plays_anthropic)
        done = project.run("--arm", "skill")
    assert (asked_for, api.headers[0]["x-api-key"]) == ({b"api.anthropic.com:443"}, api.KEY)
    assert api.replies()[0].split()[-1] == "0"
    assert "the network refused" not in done.out
