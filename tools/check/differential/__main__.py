"""Generates graphs, runs each in many ways, and shrinks any whose results differ.

    PYTHONPATH=build/python build/venv/bin/python tools/check/differential --count 1000

Each graph meets the evaluator after every pass alone, and the CPU back end. Every third also meets
one of the other back ends. The exit status is 1 if any result differed.
"""

import argparse
import collections
import faulthandler
import pathlib
import sys
import tempfile
import time
from collections.abc import Iterator

import accuracy
import moves
import numpy as np
import patterns
import sizes
import stateful
import subjects
from generator import DTYPES, Generator
from program import Program, Refused, bits

import tracefuse

TRIES_PER_PATTERN = 6
PATTERNS = patterns.PATTERNS + accuracy.PATTERNS
SEEDS_PER_STATEFUL = 14

AnyProgram = Program | stateful.Program


def generate(seed: int) -> AnyProgram:
    """Odd seeds take the patterns in turn, so that a short run meets each of them often."""
    g = Generator(seed)
    if seed % SEEDS_PER_STATEFUL == 0:
        return stateful.generate(g)
    due = [PATTERNS[seed // 2 % len(PATTERNS)]] * TRIES_PER_PATTERN * (seed % 2)
    wanted = g.between(2, 3) if due else g.between(1, 8)
    while wanted > 0:
        steps, values = len(g.steps), len(g.values)
        try:
            x = moves.shorten(g, g.values[-1] if g.chance(0.75) else g.pick(g.values))
            move = g.pick(PATTERNS if g.chance(0.15) else moves.MOVES)
            if due:
                move, x = due.pop(), g.fresh(g.shape(), g.pick(DTYPES), constant=False)
            move(g, x)
            wanted -= len(g.steps) > steps
        except Refused:
            del g.steps[steps:], g.values[values:]
    read = {x for step in g.steps for x in step.inputs}
    made = [y for step in g.steps for y in step.outputs]
    outputs = [y for y in made if g.chance(0.05 if y in read else 0.8)]
    return Program(g.steps, outputs or made[-1:]).pruned()


class Tester:
    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        self.runs: collections.Counter[str] = collections.Counter()

    def differences(
        self, program: AnyProgram, tested: list[subjects.Subject]
    ) -> Iterator[tuple[subjects.Subject, str]]:
        wanted = {f"y{i}": y for i, y in enumerate(program.outputs)}

        def save_open(unknown: set[int]) -> pathlib.Path:
            if not isinstance(program, Program):
                raise subjects.CannotRun
            return program.save(self.folder / "open", unknown=unknown)

        case = subjects.Case(
            program.save(self.folder / "model"),
            {name: np.array(x.array, order="C") for name, x in program.feeds().items()},
            {name: y.array for name, y in wanted.items()},
            save_open,
        )
        on_cpu = None
        for subject in tested:
            try:
                found = subject.run(case)
                if subject is subjects.CPU or (subject.is_twin and on_cpu is None):
                    on_cpu = subjects.CPU.run(case) if subject.is_twin else found
            except subjects.CannotRun:
                continue
            except tracefuse.Error as error:
                yield subject, str(error)
                continue
            self.runs[subject.name] += 1
            for name, y in wanted.items():
                # TensorFlow's own zeros change sign between its vector and scalar code.
                fault = y.differs_from(found[name], zero_signs=subject is not subjects.TENSORFLOW)
                if subject.is_twin and on_cpu and bits(found[name]) != bits(on_cpu[name]):
                    fault = fault or "other bits than one thread's, compiled just in time"
                if fault:
                    yield subject, f"{name} has {fault}"
                    break

    def shrink(self, program: AnyProgram, subject: subjects.Subject) -> tuple[AnyProgram, str]:
        """A program from which no output or step can go without hiding the difference."""
        for smaller in program.smaller():
            if any(self.differences(smaller, [subject])):
                return self.shrink(smaller, subject)
        return program, next(self.differences(program, [subject]), (subject, "it is gone"))[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the first graph's")
    parser.add_argument("--count", type=int, default=1000, help="how many graphs")
    parser.add_argument("--minutes", type=float, default=np.inf, help="stop after this long")
    parser.add_argument("--stride", type=int, default=3, help="graphs per run of another back end")
    parser.add_argument("--tensorflow", action="store_true", help="compare only with TensorFlow")
    parser.add_argument("--dims", action="store_true", help="compile only for variable dims")
    parser.add_argument("--keep", type=pathlib.Path, help="a folder for the shrunk graphs")
    options = parser.parse_args()
    np.seterr(all="ignore")
    faulthandler.enable()

    always, others = (
        [*subjects.evaluated(), subjects.CPU],
        [*subjects.other_back_ends(), sizes.VARIABLE_DIMS],
    )
    start, graphs, failures, ops = time.monotonic(), 0, 0, set()
    with tempfile.TemporaryDirectory() as folder:
        tester = Tester(pathlib.Path(folder))
        for seed in range(options.seed, options.seed + options.count):
            if time.monotonic() - start > 60 * options.minutes:
                break
            print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
            program = generate(seed)
            graphs += 1
            ops |= program.ops()
            turn, rest = divmod(seed, options.stride)
            tested = always if rest else [*always, others[turn % len(others)]]
            if options.dims:
                tested = [sizes.VARIABLE_DIMS]
            if options.tensorflow:
                steps = program.steps if isinstance(program, Program) else []
                is_known = any(map(subjects.differs_in_tensorflow, steps))
                tested = [] if is_known else [subjects.TENSORFLOW]
            if difference := next(tester.differences(program, tested), None):
                failures += 1
                program, fault = Tester(tester.folder).shrink(program, difference[0])
                print(f"seed {seed}, {difference[0].name}: {fault}\n{program}\n", flush=True)
                if options.keep:
                    options.keep.mkdir(parents=True, exist_ok=True)
                    program.save(options.keep / str(seed), as_text=True)
                    feeds = {name: x.array for name, x in program.feeds().items()}
                    np.savez(options.keep / f"{seed}.npz", **feeds)
    print(
        f"{graphs} graphs of {len(ops)} ops in {time.monotonic() - start:.0f} s: {failures} differ"
    )
    print("runs:", ", ".join(f"{name} {count}" for name, count in tester.runs.items()))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
