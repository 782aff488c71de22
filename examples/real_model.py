"""Prefills a prompt in one process, and decodes it in another.

Prefill offers its Transformers cache in one call, and decode gets one back from the
tickets in another. The tokens must equal those of a single process.

    ./dev && ./dev run python examples/real_model.py
"""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import kvferry
from kvferry.transformers import Ferry

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
PROMPT = (
    "The ferry left the harbour at dawn with forty passengers, two horses and a crate of "
    "lemons. Halfway across the strait, the captain turned to the first mate and said,"
)
NEW_TOKENS = 32
NO_MODEL = 69  # The exit status where none can be downloaded.


@dataclass(frozen=True)
class Request:
    """All that a router would carry from prefill to decode."""

    tickets: list[str]
    prompt_tokens: int
    first_new_token: int


def load(name: str) -> Any:
    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def step(model: Any, cache: Any, tokens: list[int]) -> int:
    """Adds the tokens to the cache, and gives the likeliest next one."""
    logits = model(torch.tensor([tokens]), cache=cache, use_cache=True).logits
    return int(logits[0, -1].argmax())


def generate(model: Any, cache: Any, first_token: int) -> list[int]:
    tokens = [first_token]
    while len(tokens) < NEW_TOKENS:
        tokens.append(step(model, cache, tokens[-1:]))
    return tokens


def decode(name: str, request: Request) -> dict[str, list[int]]:
    """Generates from the pulled cache and, to show that it matters, from none."""
    model = load(name)
    with kvferry.Agent() as agent, Ferry(agent, model, name=name) as ferry:
        cache = ferry.pull(request.tickets, request.prompt_tokens)
    return {
        "with the pull": generate(model, cache, request.first_new_token),
        "without the pull": generate(model, DynamicCache(), request.first_new_token),
    }


def load_first(names: list[str]) -> tuple[str, Any, Any]:
    for name in names:
        try:
            return name, AutoTokenizer.from_pretrained(name), load(name)
        except OSError as error:
            print(f"cannot load {name}: {error}", file=sys.stderr)
    sys.exit(NO_MODEL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--json", action="store_true", help="print token ids as JSON")
    arguments = parser.parse_args()

    name, tokenizer, model = load_first(MODELS)
    prompt = tokenizer.encode(arguments.prompt)
    cache = DynamicCache()
    first_new_token = step(model, cache, prompt)

    spawn = multiprocessing.get_context("spawn")
    with (
        kvferry.Agent() as agent,
        Ferry(agent, model, name=name) as ferry,
        ProcessPoolExecutor(1, spawn) as decoder,
    ):
        offer = ferry.offer(cache, lease=600)
        request = Request(offer.tickets, offer.tokens, first_new_token)
        results = decoder.submit(decode, name, request).result()
        print(f"the offer was {offer.wait()}", file=sys.stderr)

    results = {"one process": generate(model, cache, first_new_token), **results}
    if arguments.json:
        print(json.dumps(results))
    else:
        for label, tokens in results.items():
            print(f"{label:>16}: {tokenizer.decode(tokens)!r}")
    return 0 if results["with the pull"] == results["one process"] else 1


if __name__ == "__main__":
    sys.exit(main())
