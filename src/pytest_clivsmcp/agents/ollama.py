"""Models named ollama/NAME: finding their server, and checking it before a run."""

import dataclasses
import ipaddress
import os
from typing import Any
from urllib.parse import urlsplit

from .._util.text import one_line
from ..records.base import SetupError
from ..records.result import Agent, FirstRequest
from ..records.transcript import Transcript
from .launch import Preparation, Readiness
from .rehearsal.usage import BYTES_PER_TOKEN

PREFIX = "ollama/"
DEFAULT_PORT = 11434
# Room that the first request must leave, for the task and a first reply.
_LEAST_ROOM = 1000
_MAKE_ROOM = "raise OLLAMA_CONTEXT_LENGTH for the server or the model's num_ctx, or narrow `tools`"
_ANSWER_SECONDS, _LOAD_SECONDS = 10, 300


def serves(model: str) -> bool:
    return model.startswith(PREFIX)


def own_name(model: str) -> str:
    """The name by which the model's server knows it."""
    return model.removeprefix(PREFIX)


def key() -> str:
    """Agents insist on a key. Ollama ignores it, unless it is behind a gateway or in the cloud."""
    return os.environ.get("OLLAMA_API_KEY", "").strip() or "ollama"


def address() -> str:
    """The server's URL, from OLLAMA_HOST as Ollama's own client reads it."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    if not given:
        given = os.environ.get("OLLAMA_BASE_URL", "").strip().rstrip("/").removesuffix("/v1")
    scheme, has_scheme, rest = given.partition("://")
    if has_scheme:
        usual_port = 443 if scheme == "https" else 80
    elif given == "ollama.com":
        scheme, rest, usual_port = "https", given, 443
    else:
        scheme, rest, usual_port = "http", given, DEFAULT_PORT
    if _as_ip(rest) and ":" in rest:
        rest = f"[{rest}]"
    try:
        parts = urlsplit(f"//{rest}")
        port = parts.port or usual_port
    except ValueError:
        raise SetupError(f"OLLAMA_HOST is {given!r}: give a host and port, or a URL") from None
    host = parts.hostname or "127.0.0.1"
    # A server that listens on every address is reached on this machine's own.
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}{parts.path.rstrip('/')}"


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_in_the_cloud(model: str) -> bool:
    return model.endswith((":cloud", "-cloud")) or urlsplit(address()).hostname == "ollama.com"


def checked(preparation: Preparation, readiness: Readiness) -> Readiness:
    """Add what is known of an Ollama model, and refuse one that cannot do the run's trials."""
    if not serves(preparation.model) or _is_in_the_cloud(preparation.model):
        return readiness
    if not preparation.pays:
        return dataclasses.replace(readiness, free=True)
    name = own_name(preparation.model)
    shown = _ask("POST", "/api/show", name)
    # A model with no tools can still be the judge. An old server does not list capabilities.
    needs_tools = any(
        prepared_arm.arm.tools or prepared_arm.servers for prepared_arm in preparation.prepared_arms
    )
    if needs_tools and "tools" not in shown.get("capabilities", ["tools"]):
        raise SetupError(f"{name} cannot call tools: choose one for which `ollama show` lists them")
    if shown.get("remote_host"):  # a cloud model under a name of the user's own
        return readiness
    window = _context_window(name, shown.get("details") or {})
    for arm, request in readiness.first_requests.items():
        if window and request.total + _LEAST_ROOM > window:
            raise SetupError(
                f"arm {arm} starts with about {request.total:,} tokens, which leaves no room for "
                f"a task in the context of {window:,} that Ollama gives {name}, and Ollama cuts a "
                f"long prompt silently: {_MAKE_ROOM}"
            )
    notices = list(readiness.notices)
    if window is None:
        notices.append(f"Ollama does not tell {name}'s context length, and may cut a long prompt")
    return dataclasses.replace(readiness, free=True, context_window=window, notices=notices)


def first_cut_request(
    transcript: Transcript, agent: Agent, first_request: FirstRequest | None
) -> int | None:
    """The number of the first request that outgrew the model's context, if one did.

    The server does not tell, so each request's size is foreseen from the one before.
    """
    window = agent.context_window
    if window is None:
        return None
    foreseen = float(first_request.total if first_request else 0)
    for index, turn in enumerate(transcript.turns):
        if turn.aside:
            continue
        if max(foreseen, turn.tokens.context) >= window:
            return index + 1
        replies = sum(call.result_size for call in transcript.tool_calls if call.turn == index)
        foreseen = turn.tokens.context + turn.tokens.output + replies / BYTES_PER_TOKEN
    return None


def describe_cut(request: int, agent: Agent) -> str:
    return (
        f"request {request} did not fit the model's context of {agent.context_window:,} "
        f"tokens, and Ollama cuts such a prompt silently: {_MAKE_ROOM}"
    )


def _context_window(name: str, details: dict[str, Any]) -> int | None:
    """The length that the server really gives the model, which it tells only once it is loaded.

    Loading it now also keeps that wait out of the first trial's time.
    """
    _ask("POST", "/api/generate", name, seconds=_LOAD_SECONDS)
    loaded = _ask("GET", "/api/ps", name).get("models") or []
    names = {name.lower(), f"{name.lower()}:latest"}
    found = [model for model in loaded if str(model.get("name")).lower() in names]
    if not found:
        # Models with the same weights and context are listed once, under the first to be loaded.
        found = [model for model in loaded if _weights(model.get("details")) == _weights(details)]
    if len(found) != 1:
        return None
    return int(found[0].get("context_length") or 0) or None


def _weights(details: dict[str, Any] | None) -> list[object]:
    return [(details or {}).get(key) for key in ("family", "parameter_size", "quantization_level")]


def _ask(method: str, path: str, name: str, seconds: float = _ANSWER_SECONDS) -> dict[str, Any]:
    import httpx  # which is slow to import, and most runs do without

    url = address()
    try:
        response = httpx.request(
            method,
            url + path,
            json={"model": name, "stream": False} if method == "POST" else None,
            headers={"Authorization": f"Bearer {key()}"},
            timeout=seconds,
            trust_env=not is_on_this_machine(url),
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SetupError(
            f"no Ollama answers at {url} ({error}): start it with `ollama serve`, "
            "or set OLLAMA_HOST"
        ) from None
    try:
        answer = dict(response.json())
    except (TypeError, ValueError):
        raise SetupError(f"the server at {url} is not Ollama: check OLLAMA_HOST") from None
    if response.status_code == 404:
        raise SetupError(f"the Ollama at {url} has no model {name}: run `ollama pull {name}`")
    if response.is_error:
        said = one_line(str(answer.get("error")), 300)
        raise SetupError(f"the Ollama at {url} cannot serve {name!r}: {said}")
    return answer


def is_on_this_machine(url: str) -> bool:
    """Such a server is reached directly, whatever proxy is set."""
    host = urlsplit(url).hostname or ""
    ip = _as_ip(host)
    return host == "localhost" or bool(ip and ip.is_loopback)
