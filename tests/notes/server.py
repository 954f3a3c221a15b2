"""An MCP server on standard input and output, with no dependencies."""

import json
import os
import sys

TOOLS = {
    "get": lambda number=1, pad=0: f"note {number} is blue" + " padding" * pad,
    "variables": lambda: json.dumps(dict(os.environ)),
    "die": lambda: os._exit(1),
}


def answer(method, parameters):
    if method == "initialize":
        return {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        }
    if method == "tools/list":
        schema = {"type": "object", "properties": {}, "additionalProperties": True}
        return {"tools": [{"name": n, "description": n, "inputSchema": schema} for n in TOOLS]}
    if method == "tools/call":
        text = TOOLS[parameters["name"]](**parameters.get("arguments", {}))
        return {"content": [{"type": "text", "text": text}]}
    return {}


def respond(request):
    result = answer(request["method"], request.get("params"))
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def main():
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(json.dumps(respond(request)), flush=True)


if __name__ == "__main__":
    main()
