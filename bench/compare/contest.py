"""Tunes every library for a case, then times them in turns."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import settings as s
from .cases import Case
from .pair import FailureError, Pair, Round

TRIAL_PIECES = 8192
TRIAL_LAYERS = 8


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: float  # A peer moves only as many layers as it can in about this time.
    copy_threads: int
    libraries: list[str]
    log: Path
    isolated: bool  # Loopback is the only network.
    device: str | None = None


@dataclass
class Result:
    """One library's figures for one case. The times are for all the case's layers."""

    case: str
    transport: str
    library: str
    skipped: str | None = None
    setting: str | None = None
    layers_moved: int | None = None
    setup_seconds: float | None = None
    seconds: float | None = None
    best_seconds: float | None = None
    submit_seconds: float | None = None
    cpu_seconds: float | None = None
    trials: dict[str, float | str] = field(default_factory=dict)  # Seconds, or a failure.


@dataclass
class Entry:
    result: Result
    pair: Pair
    method: str
    case: Case
    rounds: list[Round] = field(default_factory=list)


class Contest:
    """All cases over one transport. The processes stay from case to case."""

    def __init__(self, transport: str, options: Options) -> None:
        self.transport, self.options = transport, options
        self._pairs: dict[tuple[str, str], Pair] = {}
        self._trials: dict[tuple[str, int], dict[tuple[str, str], float | str]] = {}

    def close(self) -> None:
        for pair in self._pairs.values():
            pair.close()

    def run(self, case: Case) -> list[Result]:
        results: list[Result] = []
        entries: list[Entry] = []

        def enter(library: str, work: Case) -> None:
            results.append(Result(case.name, self.transport, library, self._obstacle(library)))
            if not results[-1].skipped:
                print(f"{self.transport}, {case.name}: {library}", file=sys.stderr)
                with self._guard(results[-1]):
                    entries.append(self._enter(results[-1], work))

        shm = self.transport == "shm" and not self.options.device
        for library in (s.KVFERRY_MAPPED, s.KVFERRY) if shm else (s.KVFERRY,):
            enter(library, case)
        for library in (s.NIXL, s.MOONCAKE):
            enter(library, case.staged())
        if any(result.skipped for result in results[-2:]) and not self.options.device:
            for library in (s.BASELINE_MAPPED, s.BASELINE) if shm else (s.BASELINE,):
                enter(library, case.staged())
        if case.converts:
            enter(s.TORCH, case.unstaged())

        for _ in range(self.options.rounds):
            for entry in entries:
                if not entry.result.skipped:
                    with self._guard(entry.result):
                        entry.rounds.append(entry.pair.run(entry.method))
        for entry in entries:
            if not entry.result.skipped:
                with self._guard(entry.result):
                    entry.pair.check()
                    entry.pair.unload()
                    _summarize(entry, case.layers / entry.case.layers)
        return results

    def _obstacle(self, library: str) -> str | None:
        if library in (s.NIXL, s.MOONCAKE) and library.lower() not in self.options.libraries:
            return "it was not asked for"
        if library == s.MOONCAKE and self.options.device:
            return "its wheel takes only host memory"
        if library == s.MOONCAKE and self.transport == "shm":
            return "its wheel has no shared-memory transport"
        if library == s.MOONCAKE and not self.options.isolated:
            return "it listens on every interface, and no network namespace could be made"
        return None

    @contextmanager
    def _guard(self, result: Result) -> Iterator[None]:
        """Records a failure as the reason for having no figures."""
        try:
            yield
        except FailureError as error:
            result.skipped = f"it failed: {error}"
            for key in [key for key in self._pairs if key[0] == result.library]:
                self._pairs.pop(key).close()

    def _pair(self, library: str, label: str) -> Pair:
        if (library, label) not in self._pairs:
            every = s.candidates(library, self.transport, self.options.copy_threads)
            (setting,) = (setting for setting in every if setting.label == label)
            setting = replace(setting, device=self.options.device)
            self._pairs[library, label] = Pair(setting, self.options.log)
        return self._pairs[library, label]

    def _try_all(self, library: str, case: Case) -> dict[tuple[str, str], float | str]:
        """Seconds for the whole case by setting and method, judged from a few layers."""
        layers = max(1, min(TRIAL_LAYERS, TRIAL_PIECES * case.layers // case.piece_count))
        trials: dict[tuple[str, str], float | str] = {}
        for setting in s.candidates(library, self.transport, self.options.copy_threads):
            pair = self._pair(library, setting.label)
            try:
                pair.load(replace(case, layers=layers))
                for method in setting.methods:
                    # The first run connects. After a slow one, noise matters less.
                    slow = pair.run(method).seconds > 0.2
                    best = min(pair.run(method).seconds for _ in range(1 if slow else 3))
                    trials[setting.label, method] = best * case.layers / layers
                pair.unload()
            except FailureError as error:
                trials[setting.label, "failed"] = str(error)
                self._pairs.pop((library, setting.label)).close()
        return trials

    def _enter(self, result: Result, case: Case) -> Entry:
        library = result.library
        if library in (s.KVFERRY, s.KVFERRY_MAPPED):
            (setting,) = s.candidates(library, self.transport, self.options.copy_threads)
            label, method = setting.label, setting.methods[0]
        else:
            key = (library, case.piece_bytes)
            if key not in self._trials or library == s.TORCH:
                self._trials[key] = self._try_all(library, case)
            trials = self._trials[key]
            result.trials = {", ".join(how): outcome for how, outcome in trials.items()}
            timed = [(t, how) for how, t in trials.items() if isinstance(t, float)]
            if not timed:
                raise FailureError(next(iter(trials.values())))
            seconds, (label, method) = min(timed)
            fitting = int(case.layers * self.options.seconds / seconds)
            case = replace(case, layers=max(1, min(case.layers, fitting)))
        result.setting, result.layers_moved = f"{label}, {method}", case.layers
        pair = self._pair(library, label)
        start = time.perf_counter()
        pair.load(case)
        result.setup_seconds = time.perf_counter() - start
        pair.run(method)
        pair.poison()
        return Entry(result, pair, method, case)


def _summarize(entry: Entry, scale: float) -> None:
    result, rounds = entry.result, entry.rounds
    result.seconds = scale * statistics.median(r.seconds for r in rounds)
    result.best_seconds = scale * min(r.seconds for r in rounds)
    result.cpu_seconds = scale * statistics.median(r.cpu_seconds for r in rounds)
    if submits := [r.submit_seconds for r in rounds if r.submit_seconds is not None]:
        result.submit_seconds = scale * statistics.median(submits)
