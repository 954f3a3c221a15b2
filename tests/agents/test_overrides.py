"""`hide`, `describe` and `server_instructions`, on their way from a server."""

import json
import subprocess
import sys

import httpx
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from pytest_clivsmcp._util.web import serving
from pytest_clivsmcp.agents.services import overriding
from pytest_clivsmcp.sandbox.bridge import overrides_command

OVERRIDES = {
    "hide": ["export_all"],
    "describe": {"search": "Find."},
    "instructions": "",
    "filter": {"prefix": "", "rules": []},
}
TOOLS = [{"name": "search", "description": "Long.", "x": 1}, {"name": "export.all"}]
LISTING = json.dumps({"id": 1, "result": {"tools": TOOLS, "nextCursor": "2"}}, indent=1)
SHOWN = {"id": 1, "result": {"tools": [TOOLS[0] | {"description": "Find."}], "nextCursor": "2"}}
REPLY = '{"id":2, "result":{"content":[], "tools":[{"name":"export_all"}], "é":1.50}}'


def test_a_local_server_keeps_its_process_and_its_replies(tmp_path):
    (tmp_path / "o.json").write_text(json.dumps(OVERRIDES))
    greeting = '{"result": {"capabilities": {}, "instructions": "Read first."}}'
    sent = [greeting, LISTING.replace("\n", ""), REPLY, "not JSON"]
    echo = "import os, sys; print(os.getpid(), sys.stdin.read(), sep='\\n', end=''); sys.exit(3)"
    command = [*overrides_command(), tmp_path / "o.json", sys.executable, "-c", echo]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        pid, *lines = server.communicate("\n".join(sent).encode())[0].decode().split("\n")
    assert (int(pid), server.returncode) == (server.pid, 3)
    assert list(map(json.loads, lines[:2])) == [{"result": {"capabilities": {}}}, SHOWN]
    assert lines[2:] == sent[2:]


def test_an_http_server_is_overridden_however_it_answers():
    async def answer(request):
        match request.url.path:
            case "/json":
                return Response(LISTING, headers={"mcp-session-id": request.headers["x-key"]})
            case "/moved":
                return RedirectResponse(str(request.url.replace(path="/json")))
            case "/away":
                return RedirectResponse("http://elsewhere.invalid/")
        data = "".join(f"data: {line}\r\n" for line in LISTING.splitlines())
        text = f"event: endpoint\ndata: {request.base_url}calls?s=1\n\nid: 7\r\n{data}\r\n"
        text += f"data: {REPLY}\n\n"
        return StreamingResponse(iter(text), media_type="text/event-stream")

    app = Starlette(routes=[Route("/{path}", answer, methods=["GET", "POST"])])
    with serving(app) as url, overriding(url, OVERRIDES) as address:
        client = httpx.Client(base_url=f"http://{address}", follow_redirects=True, trust_env=False)
        moved = client.post("/moved", headers={"x-key": "k"})
        events = client.get("/events").text
        away = client.post("/away")
        client.close()
    assert (moved.json(), moved.headers["mcp-session-id"]) == (SHOWN, "k")
    assert events == (
        f"event: endpoint\ndata: /calls?s=1\n\nid: 7\ndata: {json.dumps(SHOWN)}\r\n\r\n"
        f"data: {REPLY}\n\n"
    )
    assert (away.status_code, "moved to elsewhere.invalid" in away.text) == (502, True)
