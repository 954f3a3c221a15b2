"""How OpenCode reaches a model: the model's provider, and that provider's key and address."""

import os
from dataclasses import dataclass
from typing import Any

from ...config.experiment import provider_variable
from ...records.base import SetupError
from .. import ollama
from ..configs import KEY_VARIABLE

# The providers that need not be named, by the first word of their models' names.
_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}
# The package with which OpenCode speaks OpenAI's Chat Completions API to any server.
_OPENAI_COMPATIBLE = "@ai-sdk/openai-compatible"


@dataclass(frozen=True)
class Model:
    """A model and its provider.

    The provider's key and address are in the variables PROVIDER_API_KEY and PROVIDER_BASE_URL.
    """

    provider: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Model":
        """Read PROVIDER/NAME, or a name alone if it shows the provider."""
        if "/" in text:
            provider, name = text.split("/", 1)
            return cls(provider, name)
        family = text.split("-")[0]
        if family not in _PROVIDER_OF_FAMILY:
            raise SetupError(f"OpenCode needs the model's provider: give --model PROVIDER/{text}")
        return cls(_PROVIDER_OF_FAMILY[family], text)

    @property
    def key_variable(self) -> str:
        """The name of the variable that holds the provider's key."""
        return provider_variable(self.provider, "API_KEY")

    @property
    def is_at_its_maker(self) -> bool:
        """Whether the provider is Anthropic, OpenAI or Google, each of which has its own API."""
        return self.provider in _PROVIDER_OF_FAMILY.values()

    def key(self) -> str:
        """Return the user's key for the provider, or "" if none is set."""
        if self.provider == "ollama":
            return ollama.key()
        return os.environ.get(self.key_variable, "").strip()

    def url(self) -> str:
        """Return the address of the provider's API, or "" for its usual one."""
        if self.provider == "ollama":
            return f"{ollama.address()}/v1"
        url = os.environ.get(provider_variable(self.provider, "BASE_URL"), "").strip().rstrip("/")
        if self.provider == "anthropic" and url and not url.endswith("/v1"):
            url += "/v1"  # Claude Code takes the same variable without it
        return url

    def provider_table(self, url: str, *, is_live: bool) -> dict[str, Any]:
        """Return the provider's entry in OpenCode's config, for the API at this URL if any."""
        options: dict[str, Any] = {"apiKey": "{env:" + KEY_VARIABLE + "}"}
        if url:
            options["baseURL"] = url
        if self.provider == "ollama":  # it can be silent for long while it reads a prompt
            options["headerTimeout"] = False
            options["chunkTimeout"] = False
        table: dict[str, Any] = {"options": options, "models": {self.name: {}}}
        if not is_live or (url and not self.is_at_its_maker):
            table["npm"] = _OPENAI_COMPATIBLE
        return table
