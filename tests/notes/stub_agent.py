"""An agent that does what its prompt, a JSON object, says, and streams as Claude Code does."""

import json
import os
import subprocess
import time
from pathlib import Path

from pytest_clivsmcp import AgentExit


def pytest_clivsmcp_run_agent(launch):
    order, _ = json.JSONDecoder().raw_decode(launch.prompt)
    order |= order.get(launch.arm.name, {})
    with Path(__file__).with_name("starts.log").open("a") as log:
        log.write(launch.arm.name + "\n")

    def emit(**event):
        launch.record(json.dumps(event))

    if "program" in order:
        return launch.execute(["/bin/sh", "-c", order["program"]])
    if "run" in order:
        subprocess.run(order["run"], shell=True, cwd=launch.workdir, env=launch.env)
    usage = {"input_tokens": order.get("tokens", 100), "output_tokens": 10}
    for number, (name, arguments, result) in enumerate(order.get("calls", [])):
        call = {"type": "tool_use", "id": f"t{number}", "name": name, "input": arguments}
        emit(type="assistant", message={"id": "m", "model": "stub", "content": [call]})
        reply = {"type": "tool_result", "tool_use_id": f"t{number}", "content": result}
        emit(type="user", message={"content": [reply]})
    emit(type="assistant", message={"id": "m", "model": "stub", "content": [], "usage": usage})
    for name, content in order.get("write", {}).items():
        (launch.workdir / name).write_text(content, "utf-8")
    time.sleep(order.get("sleep", 0))
    if order.get("crash"):
        os._exit(1)
    if order.get("timeout"):
        return AgentExit(timed_out=True, seconds=launch.timeout)
    ending = {"is_error": "status" in order, "api_error_status": order.get("status")}
    said = {"result": order.get("answer", "done"), "subtype": order.get("subtype", "success")}
    emit(type="result", usage=usage, total_cost_usd=order.get("cost", 0.01), **ending, **said)
    return AgentExit(seconds=1.0)
