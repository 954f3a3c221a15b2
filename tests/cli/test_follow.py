"""clivsmcp audit --follow"""

import json

from helpers import read_until


def test_any_growing_file_can_be_followed(project):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "notes get"}}
    reply = {"type": "tool_result", "tool_use_id": "t", "content": "line\n" * 100}
    rest = json.dumps({"type": "user", "message": {"content": [reply]}}) + "\n"
    with (project.root / "stream.jsonl").open("w") as stream:
        print(json.dumps({"type": "assistant", "message": {"content": [call]}}), file=stream)
        print(rest[:20], end="", file=stream, flush=True)
        follower = project.start("audit", "stream.jsonl", "--follow", module="clivsmcp")
        read_until(follower, "1  Bash  notes get")
        print(rest[20:] + json.dumps({"type": "result", "result": "TASK_FAILED"}), file=stream)
    late = follower.stdout.read()
    assert (follower.wait(), late.count("| line")) == (0, 40)
    assert "and 60 more lines" in late and "claim:          failure" in late
