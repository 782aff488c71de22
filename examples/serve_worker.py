"""A worker of serve.py: a very small OpenAI-style server on Transformers.

As in vLLM, a request's `kv_transfer_params` say whether to offer the prompt's cache or
to pull it. The worker prints its URL, and stops on SIGTERM or at the end of its input.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import signal
import sys
import time
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from aiohttp import web
from transformers import DynamicCache, TopPLogitsWarper
from transformers.utils.logging import disable_progress_bar

import kvferry
from kvferry.transformers import Ferry
from real_model import MODELS, load_first

T = TypeVar("T")
Json = dict[str, Any]

UNDERSTOOD = {
    *("model", "prompt", "messages", "max_tokens", "max_completion_tokens", "temperature"),
    *("top_p", "stop", "seed", "stream", "stream_options", "user", "kv_transfer_params"),
}
NEUTRAL = {"n": 1}  # Like null, false and 0, this asks for nothing.


def refusal(message: str) -> web.HTTPBadRequest:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": 400}
    return web.HTTPBadRequest(text=json.dumps({"error": error}), content_type="application/json")


def number(body: Json, key: str, default: T, low: int, high: int) -> T:
    value: Any = default if body.get(key) is None else body[key]
    if type(value) not in (int, type(default)) or not low <= value <= high:
        raise refusal(
            f"{key} must be a number from {low} to {high}, of type {type(default).__name__}"
        )
    result: T = value
    return result


def stop_strings(body: Json) -> list[str]:
    stop = body.get("stop") or []
    stop = stop if isinstance(stop, list) else [stop]
    if len(stop) > 4 or not all(isinstance(text, str) and text for text in stop):
        raise refusal("stop must be a string, or a list of up to 4 strings that are not empty")
    return stop


@dataclass
class Job:
    chat: bool
    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    stop: list[str]
    random: Any
    cache: Any = None
    pulled_tokens: int = 0
    new_tokens: int = 0
    finish_reason: str | None = None

    @property
    def tag(self) -> str:
        """Keeps one prompt's cache from being taken for another's."""
        return hashlib.sha256(repr(self.prompt).encode()).hexdigest()


class Worker:
    def __init__(
        self, role: str, agent: kvferry.Agent, name: str, tokenizer: Any, model: Any
    ) -> None:
        self.role, self.name, self.tokenizer, self.model = role, name, tokenizer, model
        self.agent = agent
        self.ferry = Ferry(agent, model, name=name)
        self.model_thread = ThreadPoolExecutor(1)  # Requests take turns, a step at a time.
        ends = model.generation_config.eos_token_id
        self.end_tokens = ends if isinstance(ends, list) else [ends]
        self.computed_tokens = 0
        model.get_input_embeddings().register_forward_pre_hook(self.count)

    def count(self, _: Any, inputs: tuple[Any, ...]) -> None:
        self.computed_tokens += inputs[0].numel()

    def say(self, message: str) -> None:
        print(f"{self.role:>7}: {message}", file=sys.stderr)

    def tokenize(self, body: Json, chat: bool) -> list[int]:
        if not chat:
            if not isinstance(body.get("prompt"), str):
                raise refusal("prompt must be one string")
            return list(self.tokenizer.encode(body["prompt"]))
        messages = body.get("messages")
        if not isinstance(messages, list) or not all(
            isinstance(m, dict) and all(isinstance(m.get(k), str) for k in ("role", "content"))
            for m in messages
        ):
            raise refusal("messages must be a list, with a role and a content string in each")
        if not self.tokenizer.chat_template:
            raise refusal(f"{self.name} has no chat template; use /v1/completions")
        return list(
            self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False
            )
        )

    def parse(self, body: Json, chat: bool) -> Job:
        for key in body.keys() - UNDERSTOOD:
            if body[key] and body[key] != NEUTRAL.get(key):
                raise refusal(f"this example does not support {key}")
        if body.get("model") not in (None, self.name):
            raise refusal(f"the only model is {self.name}")
        try:
            prompt = self.tokenize(body, chat)
        except (TypeError, ValueError) as error:
            raise refusal(f"the prompt cannot be tokenized: {error}") from None
        context = self.model.config.max_position_embeddings
        if not 0 < len(prompt) < context:
            raise refusal(f"the prompt has {len(prompt)} tokens, not 1 to {context - 1}")
        room = context - len(prompt)
        limit = "max_completion_tokens" if body.get("max_completion_tokens") else "max_tokens"
        seed = number(body, "seed", uuid.uuid4().int >> 65, -(2**63), 2**63 - 1)
        return Job(
            chat,
            prompt,
            max_tokens=number(body, limit, min(256 if chat else 16, room), 1, room),
            temperature=number(body, "temperature", 0.0, 0, 2),
            top_p=number(body, "top_p", 1.0, 0, 1),
            stop=stop_strings(body),
            random=torch.Generator().manual_seed(seed),
            cache=DynamicCache(config=self.model.config),
        )

    async def on_model_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.model_thread.submit(work, *arguments))

    def step(self, job: Job, tokens: list[int]) -> int:
        ids = torch.tensor([tokens])
        with torch.no_grad():
            output = self.model(ids, cache=job.cache, logits_to_keep=1)
        logits = output.logits[:, -1]
        if job.temperature < 1e-4:
            return int(logits.argmax())
        nucleus = TopPLogitsWarper(job.top_p)(ids, logits / job.temperature)
        return int(torch.multinomial(nucleus.softmax(-1), 1, generator=job.random))

    def prefill(self, job: Job) -> Json:
        """Offers all but the last token, which decode runs to get the first logits."""
        if len(job.prompt) == 1:
            return {"do_remote_prefill": False}
        self.step(job, job.prompt[:-1])
        offer = self.ferry.offer(job.cache, tag=job.tag)
        self.say(f"offered {offer.tokens} tokens")
        return {"do_remote_prefill": True, "tickets": offer.tickets}

    def pull(self, job: Job, tickets: Any) -> None:
        try:
            job.cache = self.ferry.pull(tickets, len(job.prompt) - 1, tag=job.tag)
        except (kvferry.Error, TypeError) as error:
            self.say(f"computing the prompt here, since the pull failed: {error}")
        else:
            job.pulled_tokens = len(job.prompt) - 1
            self.say(f"pulled {job.pulled_tokens} tokens")

    async def generate(self, job: Job) -> AsyncIterator[str]:
        """The text, piece by piece. The last piece comes with `job.finish_reason` set."""
        tokens: list[int] = []
        unseen, sent = job.prompt[job.pulled_tokens :], 0
        while job.finish_reason is None:
            unseen = [await self.on_model_thread(self.step, job, unseen)]
            tokens += unseen
            job.new_tokens = len(tokens)
            if tokens[-1] in self.end_tokens:
                job.finish_reason = "stop"
            elif len(tokens) == job.max_tokens:
                job.finish_reason = "length"
            text = self.tokenizer.decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            if stops := [text.index(stop) for stop in job.stop if stop in text]:
                text, job.finish_reason = text[: min(stops)], "stop"
            if not job.finish_reason:
                # A token can end within a character, or within a stop string.
                unsure = max(map(len, job.stop), default=1) - 1
                text = text.rstrip("\N{REPLACEMENT CHARACTER}")[: -unsure or None]
            if job.finish_reason or len(text) > sent:
                yield text[sent:]
                sent = len(text)

    async def complete(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
            params = dict(body.get("kv_transfer_params") or {})
            include_usage = (body.get("stream_options") or {}).get("include_usage")
        except (AttributeError, TypeError, ValueError):
            raise refusal("the body is not a completion request") from None
        try:
            job = self.parse(body, chat="chat" in request.path)
        except web.HTTPBadRequest:
            # Prefill saw a shorter request, and may be holding pages for this one.
            with contextlib.suppress(kvferry.Error, TypeError):
                self.agent.release(params.get("tickets", []))
            raise
        streamed = bool(body.get("stream"))
        kind = "chat.completion.chunk" if streamed else "chat.completion"
        head = {
            "id": f"cmpl-{request.headers.get('X-Request-Id') or uuid.uuid4().hex}",
            "object": kind if job.chat else "text_completion",
            "created": int(time.time()),
            "model": self.name,
        }

        def answer(text: str) -> Json:
            choice: Json = {"index": 0, "finish_reason": job.finish_reason}
            if job.chat:
                choice["delta" if streamed else "message"] = {"role": "assistant", "content": text}
            else:
                choice["text"] = text
            return {**head, "choices": [choice]}

        def usage() -> Json:
            return {
                "prompt_tokens": len(job.prompt),
                "completion_tokens": job.new_tokens,
                "total_tokens": len(job.prompt) + job.new_tokens,
                "prompt_tokens_details": {"cached_tokens": job.pulled_tokens},
            }

        if params.get("do_remote_decode"):
            params = await self.on_model_thread(self.prefill, job)
            return web.json_response({**answer(""), "kv_transfer_params": params})
        if params.get("do_remote_prefill"):
            await asyncio.to_thread(self.pull, job, params.get("tickets"))
        if not streamed:
            text = "".join([piece async for piece in self.generate(job)])
            return web.json_response({**answer(text), "usage": usage()})

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for piece in self.generate(job):
                await response.write(f"data: {json.dumps(answer(piece))}\n\n".encode())
            if include_usage:
                last = {**head, "choices": [], "usage": usage()}
                await response.write(f"data: {json.dumps(last)}\n\n".encode())
            await response.write(b"data: [DONE]\n\n")
        return response

    async def models(self, _: web.Request) -> web.Response:
        model = {"id": self.name, "object": "model", "created": 0, "owned_by": "kvferry"}
        return web.json_response({"object": "list", "data": [model]})

    async def health(self, _: web.Request) -> web.Response:
        return web.json_response({"computed_tokens": self.computed_tokens, **self.agent.stats()})


async def serve(worker: Worker) -> None:
    app = web.Application()
    app.router.add_post("/v1/completions", worker.complete)
    app.router.add_post("/v1/chat/completions", worker.complete)
    app.router.add_get("/v1/models", worker.models)
    app.router.add_get("/health", worker.health)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop.set)

    def on_input() -> None:
        if not os.read(0, 4096):  # It ends even if serve.py is killed.
            stop.set()

    loop.add_reader(0, on_input)
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await stop.wait()
    loop.remove_reader(0)
    await runner.cleanup()
    worker.model_thread.shutdown(cancel_futures=True)


def main(role: str, *names: str) -> None:
    disable_progress_bar()
    name, tokenizer, model = load_first(list(names) or MODELS)
    with kvferry.Agent() as agent:
        asyncio.run(serve(Worker(role, agent, name, tokenizer, model)))


if __name__ == "__main__":
    main(*sys.argv[1:])
