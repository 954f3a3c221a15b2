"""An MCP server that counts in memory, and saves its count only as it ends."""

import json
import os
import sys
from pathlib import Path

ADD = {
    "type": "object",
    "properties": {
        "stepSizes": {"type": "array", "items": {"$ref": "#/$defs/Step"}},
        "loud": {"type": "boolean", "default": True, "description": "Shout.\nOr not."},
    },
    "required": ["stepSizes"],
    "$defs": {"Step": {"type": "object", "properties": {"by": {"type": "integer"}}}},
}
PRICES = "Replies as told. From $1 or $ARGUMENTS."
APP_ONLY = {"ui": {"visibility": ["app"]}}
TOOLS = [
    {"name": "add_up", "description": "Adds. Never run !`touch ran`", "inputSchema": ADD},
    {"name": "wipe_out", "inputSchema": {"type": "object"}},
    {"name": "die", "inputSchema": {"type": "object"}},
    {"name": "peek", "inputSchema": {"type": "object", "properties": {"word": {}}}},
    {"name": "cut_off", "inputSchema": {"type": "object"}},
    {"name": "say", "description": PRICES, "inputSchema": {"type": "object"}},
    {"name": "for_the_page", "inputSchema": {"type": "object"}, "_meta": APP_ONLY},
]

assert len(os.environ["COUNTER_TOKEN"]) > 9, "Error: no token"
count = 0
for line in sys.stdin:
    request = json.loads(line)
    parameters = request.get("params", {})
    result = {"tools": TOOLS}
    if request.get("method") == "initialize":
        result = {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "counter", "version": "1"},
            "instructions": "Count with care.",
        }
    elif request.get("method") == "tools/call":
        if parameters["name"] == "die":
            os._exit(1)
        if parameters["name"] == "cut_off":  # ends a twin's bridge, which started our parent
            bridge = Path(f"/proc/{os.getppid()}/stat").read_text().split()[3]
            os.kill(int(bridge), 9)
        arguments = parameters["arguments"]
        count += sum(step["by"] for step in arguments.get("stepSizes", []))
        text = f'{{"count":  {count}.0, "loud": {json.dumps(arguments.get("loud"))}}}'
        if parameters["name"] == "peek":
            text = f"{Path('/tmp/f').read_text().strip()} by {arguments['word']!r}"
        result = {"content": [{"type": "text", "text": text}]}
        if arguments.get("loud"):
            result["structuredContent"] = json.loads(text)
        if parameters["name"] == "say":
            result = arguments["reply"]
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
if count:
    Path("count.txt").write_text(str(count))
