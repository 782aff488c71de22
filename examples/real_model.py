"""Prefills a prompt in one process, and decodes it in another.

Prefill offers Transformers' own cache as it lies: one head-major page, on one rank.
Decode pulls it into shuffled token-major pages of 16, split over three ranks that
share its process. The tokens must equal those of a single process.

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

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
PROMPT = (
    "The ferry left the harbour at dawn with forty passengers, two horses and a crate of "
    "lemons. Halfway across the strait, the captain turned to the first mate and said,"
)
NEW_TOKENS = 32
PAGE_SIZE = 16
DECODE_RANKS = 3
NO_MODEL = 69  # The exit status where none can be downloaded.


@dataclass(frozen=True)
class Request:
    """All that a router would carry from prefill to decode."""

    ticket: str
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
    """Generates from the pools as they are before the pull, and after it."""
    model = load(name)
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    dim = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    layers, own_heads = config.num_hidden_layers, heads // DECODE_RANKS

    pages = -(-request.prompt_tokens // PAGE_SIZE)
    table = torch.randperm(2 * pages)[:pages]
    memories = torch.zeros(DECODE_RANKS, layers, 2, 2 * pages, PAGE_SIZE, own_heads, dim)

    def generate_from_pools() -> list[int]:
        by_token = torch.cat(list(memories[:, :, :, table]), dim=-2).flatten(2, 3)
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(by_token[:, :, : request.prompt_tokens]):
            cache.update(keys.transpose(0, 1)[None], values.transpose(0, 1)[None], layer)
        return generate(model, cache, request.first_new_token)

    without_pull = generate_from_pools()
    with kvferry.Agent() as agent:
        for rank, memory in enumerate(memories):
            pool = agent.register(
                model=name,
                parts={"key": list(memory[:, 0]), "value": list(memory[:, 1])},
                shard=kvferry.Shard(first_head=rank * own_heads, total_heads=heads),
                rank=rank,
                ranks=DECODE_RANKS,
            )
            report = pool.pull([request.ticket], pages=table).wait()
            print(f"rank {rank}: {report}", file=sys.stderr)
    return {"with the pull": generate_from_pools(), "without the pull": without_pull}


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
    with kvferry.Agent() as agent, ProcessPoolExecutor(1, spawn) as decoder:
        # [batch, head, token, dim] is a pool of one page, with two axes swapped.
        pool = agent.register(
            model=name,
            parts={
                "key": [layer.keys.transpose(1, 2) for layer in cache.layers],
                "value": [layer.values.transpose(1, 2) for layer in cache.layers],
            },
        )
        offer = pool.offer(pages=[0], tokens=len(prompt), lease=600)
        request = Request(offer.ticket, len(prompt), first_new_token)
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
