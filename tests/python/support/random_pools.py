"""Random pairs of pools, and a request to move between them."""

import numpy as np

from support import oracle
from support.memory import ENGINE_LAYOUTS, Spec


def random_model(rng):
    """What both sides must agree on."""
    total_layers = rng.randint(1, 5)
    layers = sorted(rng.sample(range(total_layers), rng.randint(1, total_layers)))
    model = Spec(
        total_layers=total_layers,
        layers=tuple(layers),
        total_heads=rng.choice([1, 2, 3, 4, 6, 8]),
        dim=rng.choice([1, 3, 8, 16, 24, 64, 128]),
    )
    kind = rng.choice(["attention"] * 4 + ["latent", "recurrent"])
    if kind == "latent":
        return model.but(parts=("latent",), total_heads=1, dim=rng.choice([72, 576]))
    return model.but(parts=("conv", "ssm")) if kind == "recurrent" else model


def random_layout(rng, spec):
    spec = spec.but(split=rng.choice([x for x in (1, 2, 4, 8) if spec.dim % x == 0]))
    if rng.random() < 0.6:
        layout = rng.choice(list(ENGINE_LAYOUTS.values()))
        return spec.but(layout=layout if isinstance(layout, str) else layout[: len(spec.parts)])
    axes = "LKPSHDX" if rng.random() < 0.3 else "LKPSHD"
    return spec.but(
        layout="".join(rng.sample(axes, len(axes))),
        padding={axis: rng.randint(1, 9) for axis in axes if rng.random() < 0.25},
        reversed_axes="".join(axis for axis in axes if rng.random() < 0.2),
    )


def random_type(rng, spec):
    shape = rng.choice([None, (), (len(spec.parts), spec.total_layers, 1), (spec.total_heads,)])
    scales = None
    if shape is not None:
        choices = rng.choice([[0.25, 1, 2, 16], [0.013, 0.3, 1, 1.7]])
        scales = np.reshape(rng.choices(choices, k=int(np.prod(shape))), shape)
    return spec.but(dtype=rng.choice(list(oracle.TYPES)), scales=scales)


def random_ranks(rng, spec, tokens):
    heads = spec.total_heads
    tp = rng.choice([n for n in (1, 1, 2, 3, 4) if heads % n == 0 or n % heads == 0])
    pages = -(-tokens // spec.slots) + rng.randint(0, 3)
    cp = rng.choice([1, 1, 1, 2, 3]) if tp < 3 else 1
    spec = spec.but(pages=pages, token_block=rng.choice([1, 1, 2, 5, 16, 64]))
    return spec.split_over(tp=tp, pp=rng.choice([1, 1, 2]), cp=cp)


def random_case(rng):
    source = random_model(rng)
    recurrent = "ssm" in source.parts
    page_sizes = [1] if recurrent else [1, 2, 5, 16, 16, 32, 128]
    tokens = 1 if recurrent else rng.choice([rng.randint(1, 40), rng.randint(1, 600)])

    opaque = rng.random() < 0.1
    source = source.but(dtype=rng.choice(list(oracle.OPAQUE_TYPES)), slots=rng.choice(page_sizes))
    source = destination = source if opaque else random_type(rng, source)
    if not opaque and rng.random() < 0.4:
        destination = random_type(rng, destination)
    source = random_layout(rng, source)
    if rng.random() < 0.35:
        destination = source.but(dtype=destination.dtype, scales=destination.scales)
    else:
        destination = random_layout(rng, destination).but(slots=rng.choice(page_sizes))

    def sometimes(low, high, otherwise):
        return rng.randint(low, high) if rng.random() < 0.3 else otherwise

    offer = {"tokens": tokens, "first_token": sometimes(0, tokens - 1, 0)}
    end = sometimes(offer["first_token"] + 1, tokens, tokens)
    pull = {
        "tokens": None if end == tokens else end,
        "first_token": sometimes(offer["first_token"], end - 1, offer["first_token"]),
        "skip_tokens": sometimes(0, end, 0),
        "lossy": True,
        "verify": rng.random() < 0.3,
    }
    # The sources hold all of the offer's tokens, or one group of them the start and one the rest.
    ranges = [(offer["first_token"], tokens)]
    if rng.random() < 0.2:
        middle = rng.randint(*ranges[0])
        ranges = [(offer["first_token"], sometimes(middle, tokens, middle)), (middle, tokens)]
    sources = [
        (spec, offer | {"first_token": first, "end": last})
        for first, last in ranges
        for spec in random_ranks(rng, source, tokens)
    ]
    if rng.random() < 0.25:
        for _, options in sources:
            options["ready_tokens"] = rng.randint(0, options["end"])
    return sources, random_ranks(rng, destination, tokens), pull
