"""Where each provider lives, and the defaults that suit it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Provider:
    url: str = ""
    url_variable: str = ""  # the provider's own way to name another address
    key_variables: tuple[str, ...] = ()
    thinking_field: Literal["chat_template_kwargs", "reasoning_effort", "reasoning", None] = None
    budget_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    self_hosted: bool = False
    concurrency: int = 32
    context: int | None = None  # assumed, until the settings or the server say otherwise
    more_context: str = "the server's context length"  # what to raise


ANY_SERVER = Provider(thinking_field="chat_template_kwargs", self_hosted=True)
OLLAMA = Provider(
    url="http://localhost:11434/v1",
    url_variable="OLLAMA_HOST",
    thinking_field="reasoning_effort",
    self_hosted=True,
    concurrency=4,
    context=4096,
    more_context="OLLAMA_CONTEXT_LENGTH where Ollama runs",
)
OPENAI = Provider(
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    thinking_field="reasoning_effort",
    budget_field="max_completion_tokens",
)
PROVIDERS = {
    "openai": OPENAI,
    "gemini": Provider(
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        thinking_field="reasoning_effort",
    ),
    "anthropic": Provider(
        url="https://api.anthropic.com/v1",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        concurrency=16,
    ),
    "openrouter": Provider(
        url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        thinking_field="reasoning",
    ),
    "ollama": OLLAMA,
}
