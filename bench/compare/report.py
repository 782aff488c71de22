"""The results as rows of rates, a Markdown table and a plot."""

from dataclasses import dataclass
from pathlib import Path

from . import settings as s
from .cases import Case
from .contest import Result

LIBRARIES = [s.KVFERRY, s.NIXL, s.MOONCAKE, s.BASELINE]
COLOURS = ["#1f6fb5", "#e69f00", "#009e73", "#9aa0a8"]
PATHS = {"shm": ["shm, mapped", "shm"], "tcp": ["tcp"], "cuda-ipc": ["cuda-ipc"]}


@dataclass(frozen=True)
class Row:
    path: str
    case: str
    gigabytes_per_second: dict[str, float]  # By library. A peer's includes PyTorch's part.
    partial: list[str]  # The libraries that moved only some of the layers.
    # kvferry's rate over the better peer's, or over the baseline's where no peer ran.
    ratio: float | None
    target: float


def make_rows(case: Case, transport: str, results: list[Result]) -> list[Row]:
    by_name = {result.library: result for result in results}
    nbytes = max(case.nbytes(case.source), case.nbytes(case.destination))
    afterwards = by_name[s.TORCH].seconds if case.converts else 0.0
    rows = []
    for path in PATHS[transport]:
        if path.endswith("mapped") and s.KVFERRY_MAPPED not in by_name:
            continue
        gigabytes_per_second, partial = {}, []
        for library in LIBRARIES:
            result = by_name.get(library)
            if path.endswith("mapped"):
                result = by_name.get(f"{library}, mapped", result)
            extra = 0.0 if library == s.KVFERRY else afterwards
            if result and result.seconds and extra is not None:
                gigabytes_per_second[library] = nbytes / (result.seconds + extra) / 1e9
                if result.layers_moved != case.layers:
                    partial.append(library)
        rival = max(
            gigabytes_per_second.get(s.NIXL, 0), gigabytes_per_second.get(s.MOONCAKE, 0)
        ) or gigabytes_per_second.get(s.BASELINE)
        ratio = (
            gigabytes_per_second[s.KVFERRY] / rival
            if rival and s.KVFERRY in gigabytes_per_second
            else None
        )
        rows.append(
            Row(path, case.name, gigabytes_per_second, partial, ratio, case.target(transport))
        )
    return rows


def _figure(value: float) -> str:
    return f"{value:#.3g}".rstrip(".") if value < 999 else f"{value:.0f}"


def _paths(rows: list[Row]) -> dict[str, list[Row]]:
    return {
        path: [r for r in rows if r.path == path] for path in dict.fromkeys(r.path for r in rows)
    }


def markdown(rows: list[Row], results: list[Result], about: dict[str, str]) -> str:
    table = [["Path", "Case", *LIBRARIES, "Against the better peer", "Target"]]
    for row in (row for group in _paths(rows).values() for row in group):
        rates = [
            _figure(row.gigabytes_per_second[name]) + "*" * (name in row.partial)
            if name in row.gigabytes_per_second
            else ""
            for name in LIBRARIES
        ]
        missed = "" if row.ratio is None or row.ratio >= row.target else " (missed)"
        ratio = "" if row.ratio is None else _figure(row.ratio)
        table.append([row.path, row.case, *rates, ratio, f"{row.target:g}{missed}"])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * w if i < 2 else "-" * (w - 1) + ":" for i, w in enumerate(widths)])
    lines = [
        "| "
        + " | ".join(c.ljust(widths[i]) if i < 2 else c.rjust(widths[i]) for i, c in enumerate(row))
        + " |"
        for row in table
    ]
    notes = [
        "Rates are median GB/s, counted in the wider of the two types.",
        "In a conversion, the others' times include PyTorch's permute and cast afterwards.",
    ]
    if any(s.BASELINE in row.gigabytes_per_second for row in rows):
        notes.append(
            "ucp_get is one `ucp_get_nbx` per piece, measured where a peer cannot run, and from "
            "UCX's own shareable memory in the mapped rows. The ratio uses it where no peer ran."
        )
    if any(row.partial for row in rows):
        notes.append("A rate with * is from only some of the layers, to bound the time.")
    notes += dict.fromkeys(
        f"{r.library} has no figure over {r.transport}: {r.skipped}." for r in results if r.skipped
    )
    notes.append("; ".join(f"{key}: {value}" for key, value in about.items()) + ".")
    return "\n".join([*lines, "", *(f"- {note}" for note in notes), ""])


def plot(rows: list[Row], file: Path) -> None:
    """One panel of bars for each path, all on one scale."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    paths = _paths(rows)
    cases = list(dict.fromkeys(row.case for row in rows))
    figure = Figure((2.2 + 2.6 * len(paths), 1.1 + 0.7 * len(cases)), layout="constrained")
    panels = figure.subplots(1, len(paths), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (path, group) in zip(panels, paths.items(), strict=True):
        for row in group:
            for place, (library, rate) in enumerate(row.gigabytes_per_second.items()):
                middle = cases.index(row.case) + 0.21 * (
                    place - (len(row.gigabytes_per_second) - 1) / 2
                )
                bar = panel.barh(middle, rate, 0.19, color=COLOURS[LIBRARIES.index(library)])
                panel.bar_label(bar, [_figure(rate)], padding=3, fontsize=8)
        panel.set(title=path, xlabel="GB/s")
        panel.margins(x=0.18, y=0.03)
        panel.tick_params(axis="y", length=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(cases)), cases)
    panels[0].invert_yaxis()
    shown = [
        Patch(color=colour, label=library)
        for library, colour in zip(LIBRARIES, COLOURS, strict=True)
        if any(library in row.gigabytes_per_second for row in rows)
    ]
    figure.legend(handles=shown, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
