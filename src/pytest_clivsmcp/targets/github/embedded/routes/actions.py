"""Workflows, and their runs, jobs and logs."""

import io
import zipfile

from starlette.responses import RedirectResponse

from ..payloads import API, Json
from ..state import Run, Workflow, not_found
from .table import Call, route


def _workflow(call: Call, key: str) -> Workflow:
    for workflow in call.repo.workflows.values():
        if key in (str(workflow.id), workflow.path, workflow.path.rpartition("/")[2]):
            return workflow
    raise not_found()


def _run(call: Call, run_id: int) -> Run:
    for run in (each for each in call.repo.runs if each.id == run_id):
        return run
    raise not_found()


@route("GET actions/workflows", "actions")
def workflows(call: Call) -> Json:
    return call.counted("workflows", map(call.show.workflow, call.repo.workflows.values()))


@route("GET actions/workflows/{key}", "actions")
def workflow(call: Call, key: str) -> Json:
    return call.show.workflow(_workflow(call, key))


@route("GET actions/runs", "actions")
@route("GET actions/workflows/{key:path}/runs", "actions")
def runs(call: Call, key: str | None = None) -> Json:
    only = _workflow(call, key) if key else None

    def wanted(run: Run) -> bool:
        facts = {"branch": [run.branch], "head_sha": [run.commit.sha], "event": ["push"]}
        facts |= {"status": ["completed", run.conclusion], "actor": [run.commit.author]}
        asked = ((call.query.get(name), values) for name, values in facts.items())
        return only in (None, run.workflow) and all(not v or v in values for v, values in asked)

    return call.counted("workflow_runs", map(call.show.run, filter(wanted, call.repo.runs[::-1])))


@route("GET actions/runs/{run_id:int}", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1", "actions")
def run(call: Call, run_id: int) -> Json:
    return call.show.run(_run(call, run_id))


@route("GET actions/runs/{run_id:int}/jobs", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1/jobs", "actions")
def jobs(call: Call, run_id: int) -> Json:
    return call.counted("jobs", [job(call, run_id)])


@route("GET actions/jobs/{run_id:int}", "actions")
def job(call: Call, run_id: int) -> Json:
    return call.show.job(_run(call, run_id))


@route("GET actions/runs/{run_id:int}/artifacts", "actions")
def artifacts(call: Call, run_id: int) -> Json:
    return call.counted("artifacts", [])


@route("GET check-runs/{run_id:int}/annotations", "actions")
def annotations(call: Call, run_id: int) -> list[Json]:
    return []


@route("GET actions/runs/{run_id:int}/logs", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1/logs", "actions")
@route("GET actions/jobs/{run_id:int}/logs", "actions")
def log_link(call: Call, run_id: int) -> RedirectResponse:
    ending = "txt" if "/jobs/" in call.path else "zip"
    return RedirectResponse(
        f"{API}/signed/{call.repo.full_name}/{_run(call, run_id).id}.{ending}", 302
    )


@route("GET /signed/{owner}/{name}/{run_id:int}.{ending}")
def logs(call: Call, run_id: int, ending: str) -> bytes | str:
    steps = job(call, run_id)["steps"]
    texts = [
        f"{step['started_at']} {step['name']}\n"
        + f"{step['started_at']} ##[error]Process completed with exit code 1.\n"
        * (step["conclusion"] == "failure")
        for step in steps
    ]
    if ending == "txt":
        return "".join(texts)
    content, name = io.BytesIO(), _run(call, run_id).job
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"0_{name}.txt", "".join(texts))
        for step, text in zip(steps, texts, strict=True):
            archive.writestr(f"{name}/{step['number']}_{step['name'].replace('/', '')}.txt", text)
    return content.getvalue()
