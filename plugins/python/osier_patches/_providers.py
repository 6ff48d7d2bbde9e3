"""Imports the model providers that the script has a key for, so that they are in its snapshot.

LangChain imports a provider when a model is first made, which is often in a node and would take seconds in each task.
"""

import contextlib
import importlib
import os
import sys

from osier_runtime import bundle, loop, warm_up

# The beginnings of a provider's variables, where they are more than its own name.
PREFIXES = {
    "langchain_google_genai": ("GOOGLE_", "GEMINI_"),
    "langchain_mistralai": ("MISTRAL_",),
    "langchain_nvidia_ai_endpoints": ("NVIDIA_",),
    "langchain_openai": ("OPENAI_", "AZURE_OPENAI_"),
    "langchain_perplexity": ("PPLX_",),
}
KEYLESS = {"langchain_ollama"}


def is_configured(package: str) -> bool:
    prefixes = PREFIXES.get(package, (package.removeprefix("langchain_").upper() + "_",))
    return package in KEYLESS or any(name.startswith(prefixes) and name.endswith("_KEY") for name in os.environ)


def warm_up_anthropic() -> None:
    model = sys.modules["langchain_anthropic"].ChatAnthropic(model="m", cache=False, **warm_up.CLIENT)
    model.invoke("Hi").model_dump(mode="json")
    list(model.stream("Hi"))
    loop.run(model.ainvoke("Hi"))
    loop.run(warm_up.drain(model.astream("Hi")))


def preload() -> None:
    for package in sorted(bundle.FOLDERS[bundle.PACKAGES.rstrip("/")]):
        if package.startswith("langchain_") and package.isidentifier() and is_configured(package):
            # If it fails, it fails again where the model is made.
            with contextlib.suppress(Exception):
                importlib.import_module(package)
    if "langchain_anthropic" in sys.modules:
        with warm_up.apart_from_the_script(), contextlib.suppress(Exception):
            warm_up_anthropic()


preload()
