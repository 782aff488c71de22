"""Keeps 64 pulls in flight between 4 prefill and 4 decode processes, under random
kills, freezes, cancels, revokes and expiries.

It fails on a wrong byte, a write after a pull's end, stuck work, or growth in the
memory, threads or descriptors of the processes that are never killed.
"""

import argparse
import collections
import contextlib
import random
import statistics
import sys
import time

from support import usage
from support.memory import ENGINE_LAYOUTS, Spec
from support.soak_roles import GRACE_SECONDS, Decode, Prefill, cut_a_connection
from support.usage import MIB
from support.workers import Worker, eventually

PULLS_PER_DECODE = 16
MAX_TOKENS = 512  # Half of the pulls are large enough for lanes.
SECONDS_BETWEEN_FAULTS = 2
ALLOWED_GROWTH = {"memory": 10 * MIB, "threads": 4, "descriptors": 8}


def spec_for(layout, slots, regions):
    pages = regions * MAX_TOKENS // slots
    return Spec(ENGINE_LAYOUTS[layout], total_layers=4, dim=64, slots=slots, pages=pages)


class Member:
    """A place in the cluster, which a new process takes after a kill."""

    def __init__(self, name, rng, role, layout, slots, regions, **options):
        self.name, self.rng, self.role, self.options = name, rng, role, options
        self.arguments = spec_for(layout, slots, regions), regions
        self.immortal = name.endswith(("0", "1"))
        self.thaw_at = None
        self.start()

    def start(self):
        self.worker = Worker()
        seed = self.rng.getrandbits(32)
        self.engine = self.worker.call(self.role, *self.arguments, seed, **self.options)
        if "listen" in self.options:
            self.options["listen"] = self.engine.address()

    def awake(self):
        if self.thaw_at is not None and time.monotonic() >= self.thaw_at:
            self.worker.thaw()
            self.thaw_at = None
        return self.thaw_at is None

    def usage(self):
        pid = self.worker.pid
        return {
            "memory": usage.status(pid, "RssAnon"),
            "threads": usage.status(pid, "Threads"),
            "descriptors": len(usage.descriptors(pid)),
        }


class Soak(contextlib.ExitStack):
    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)
        self.counts = collections.Counter()
        self.members = []
        self.in_flight = {}  # By decode process, after its last top-up.
        self.samples = []
        self.callback(self._stop)

    def start(self):
        layouts = "flash_nhd", "flash_hnd", "packed_lbhnc", "flash_nhd"
        for number, layout in enumerate(layouts):
            options = {"listen": "127.0.0.1:0", "shared": number % 2 == 0}
            self._add(f"prefill {number}", Prefill, layout, 16, 48, **options)
        for number, transports in enumerate([None, ["tcp"], ["grpc"], None]):
            options = {"transports": transports}
            # Twice the regions, so that each lies idle for a while after its pull.
            regions = 2 * PULLS_PER_DECODE
            self._add(
                f"decode {number}", Decode, layouts[-number], 16 << number, regions, **options
            )

    def _add(self, name, *arguments, **options):
        self.members.append(Member(name, self.rng, *arguments, **options))

    def _stop(self):
        for member in self.members:
            log, status = member.worker.log(), member.worker.process.poll()
            if status is not None or "Traceback" in log:
                print(f"{member.name}, with exit status {status}:\n{log}", file=sys.stderr)
            member.worker.close()

    def awake(self, role=None):
        return [member for member in self.members if member.awake() and role in (None, member.role)]

    def poll(self, member):
        counts, under_way = member.engine.poll()
        self.counts += counts
        return under_way

    def top_up(self):
        for prefill in self.awake(Prefill):
            self.poll(prefill)
        for decode in self.awake(Decode):
            in_flight = self.poll(decode)
            if in_flight < PULLS_PER_DECODE and (sources := self.awake(Prefill)):
                requests = self.rng.choice(sources).engine.offer(PULLS_PER_DECODE - in_flight)
                decode.engine.pull(requests)
                in_flight += len(requests)
            self.in_flight[decode.name] = in_flight
        self.samples.append(sum(self.in_flight.values()))

    def inject_fault(self):
        victim = self.rng.choice(self.awake())
        if self.rng.random() < 0.3:
            victim.worker.call(cut_a_connection, self.rng.getrandbits(32))
            self.counts["cuts"] += 1
        elif victim.immortal or self.rng.random() < 0.3:
            victim.worker.freeze()
            victim.thaw_at = time.monotonic() + self.rng.uniform(0.1, GRACE_SECONDS / 2)
            self.counts["freezes"] += 1
        else:
            self.poll(victim)
            victim.worker.close()
            victim.start()
            self.counts["kills"] += 1

    def run(self, seconds):
        start = next_fault = next_report = time.monotonic()
        while (now := time.monotonic()) < start + seconds:
            self.top_up()
            if now > next_fault and self.awake():
                self.inject_fault()
                next_fault = now + self.rng.expovariate(1 / SECONDS_BETWEEN_FAULTS)
            if now > next_report + 30:
                next_report = now
                print(f"{dict(sorted(self.counts.items()))}", file=sys.stderr)
            time.sleep(0.005)

    def settle(self):
        """Ends all work, proves that every pair still works, and measures the survivors."""

        def idle():
            return len(self.awake()) == len(self.members) and not sum(map(self.poll, self.members))

        def succeeded():
            return sum(count for name, count in self.counts.items() if "OK" in name)

        eventually(idle)
        for prefill in self.awake(Prefill):
            for decode in self.awake(Decode):
                before = succeeded()
                for _ in range(3):  # Cancels and expiries strike these pulls too.
                    decode.engine.pull(prefill.engine.offer(4))
                    eventually(lambda decode=decode: not self.poll(decode))
                    if succeeded() > before:
                        break
                else:
                    raise AssertionError(f"{decode.name} cannot pull from {prefill.name}")
        eventually(idle)
        for decode in self.awake(Decode):
            decode.engine.assert_idle()
        return {member.name: member.usage() for member in self.members if member.immortal}


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=600)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    arguments = parser.parse_args()
    print(f"{arguments.seconds:g} s with seed {arguments.seed}", flush=True)

    with Soak(arguments.seed) as soak:
        soak.start()
        soak.run(arguments.seconds * 0.2)
        warm = soak.settle()
        soak.run(arguments.seconds * 0.8)
        final = soak.settle()

    for name, count in sorted(soak.counts.items()):
        print(f"{name:28}{count:>16,}")
    print(f"{'mean pulls in flight':28}{statistics.fmean(soak.samples):>16.1f}")
    print("after a fifth of the time -> at the end")
    grown = []
    for name, before in warm.items():
        after = final[name]
        print(f"{name:12}" + "; ".join(f"{k} {before[k]:,} -> {after[k]:,}" for k in before))
        grown += [f"{k} of {name}" for k in before if after[k] - before[k] > ALLOWED_GROWTH[k]]
    if grown:
        sys.exit(f"not flat: {', '.join(grown)}")
    print("no wrong byte, nothing stuck, and no growth")


if __name__ == "__main__":
    main()
