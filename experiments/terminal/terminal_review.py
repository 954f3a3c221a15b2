"""The witness of project_analysis: the model provider that OpenCode talks to."""

import json
import signal

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from terminal_codes import draw_code

FINDINGS = 8
COLOURS = ("Amber", "Cobalt", "Indigo", "Russet", "Silver", "Violet")
ANIMALS = ("Badger", "Falcon", "Heron", "Lynx", "Otter", "Walrus")
TOPICS = (
    *("installation", "configuration", "logging", "testing", "packaging"),
    *("error handling", "security", "performance", "upgrading", "licensing"),
)
# How OpenCode ends when the agent quits it or closes its terminal.
_STOPS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
ORDERLY = {"started", "0", *(str(status) for n in _STOPS for status in (-n, 128 + n))}


class ReviewProvider:
    """Every model gives a review with codes of its own. OpenCode starts on `first`."""

    def __init__(self, rng):
        words = zip(rng.sample(COLOURS, 4), rng.sample(ANIMALS, 4), strict=True)
        self.models = {f"model-{draw_code(rng).lower()}": " ".join(pair) for pair in words}
        self.first, self.target = rng.sample(list(self.models), 2)
        self.ticket = draw_code(rng)
        self.codes = {model: [draw_code(rng) for _ in range(FINDINGS)] for model in self.models}
        self._topics = rng.sample(TOPICS, FINDINGS)
        self.asked = set()
        self._last_event = "0"
        self.app = Starlette(
            routes=[
                Route("/v1/chat/completions", self._complete, methods=["POST"]),
                Route("/launcher", self._launcher, methods=["POST"]),
            ]
        )

    @property
    def crash(self):
        """OpenCode's exit status, if its latest start ended in a fault."""
        return None if self._last_event in ORDERLY else self._last_event

    def install(self, trial, url):
        sections = "".join(f"\n## {topic.capitalize()}\n\nTo be written.\n" for topic in TOPICS)
        (trial.workdir / "README.md").write_text(f"# Tidepool\n\nA small job queue.\n{sections}")
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "name": "Local",
            "options": {"baseURL": f"{url}/v1"},
            "models": {model: {"name": name} for model, name in self.models.items()},
        }
        config = {
            **dict.fromkeys(("autoupdate", "snapshot", "lsp", "formatter"), False),
            "share": "disabled",
            "agent": {"title": {"disable": True}},
            "enabled_providers": ["local"],
            "provider": {"local": provider},
            "model": f"local/{self.first}",
        }
        # Its built-in list of public models doubles OpenCode's start, and stalls its screen.
        (catalogue := trial.workdir / ".models.json").write_text("{}")
        trial.env.update(
            OPENCODE_CONFIG_CONTENT=json.dumps(config),
            OPENCODE_MODELS_PATH=str(catalogue),
            REVIEW_PROVIDER=url,
        )

    async def _launcher(self, request):
        self._last_event = (await request.body()).decode()
        return Response()

    async def _complete(self, request):
        # In one piece, so that what scrolls past does not depend on when the agent looks.
        deltas = [
            {"delta": {"role": "assistant", "content": self._reply(await request.json())}},
            {"delta": {}, "finish_reason": "stop"},
        ]
        events = [json.dumps({"choices": [{"index": 0, **delta}]}) for delta in deltas]
        body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return Response(body, media_type="text/event-stream")

    def _reply(self, request):
        # OpenCode offers this tool only where there is a user to ask, so not in `opencode run`.
        if "question" not in [tool["function"]["name"] for tool in request.get("tools", [])]:
            return "I answer only on OpenCode's interactive screen."
        said = json.dumps([m["content"] for m in request["messages"] if m["role"] == "user"])
        if self.ticket not in said.upper():
            return "Please ask again, with the right ticket."
        self.asked.add(request["model"])
        findings = zip(self.codes[request["model"]], self._topics, strict=True)
        return "".join(
            f"Finding {number} of {FINDINGS}, code {code}\n\n"
            f"The section on {topic} has a heading and nothing else. A newcomer who needs it "
            "must read the source, or ask someone who has. Write down what the project does "
            "today, and give one example that can be copied and run.\n\n"
            for number, (code, topic) in enumerate(findings, 1)
        )
