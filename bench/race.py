"""Contenders take turns, so that a busy moment of the machine meets them all alike."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from statistics import median

from lab import Lab, Sqlfleet
from programs import Command, output_of

# Does the work once, checks it, and returns the seconds that the work took.
Turn = Callable[[], float]


@dataclass
class Goal:
    """`ours` is to be at least `ratio` times as fast as `peer`."""

    peer: str
    ratio: float
    ours: str = "sqlfleet"


@dataclass
class Race:
    title: str
    turns: dict[str, Turn]
    goals: list[Goal]
    # Comes before each contender's untimed first turn.
    before_warm_up: Callable[[], object] = lambda: None
    # Says how many megabytes an agent has needed at most.
    memory: dict[str, Callable[[], float]] = field(default_factory=dict)


Workload = Callable[[Lab], AbstractContextManager[Race]]

MOST_MEGABYTES = 200


def timed(command: Command, *checks: Callable[[str], None]) -> Turn:
    """Each check gets the command's output."""

    def turn() -> float:
        started = time.perf_counter()
        output = output_of(command)
        seconds = time.perf_counter() - started
        for check in checks:
            check(output)
        return seconds

    return turn


def ours(sqlfleet: Sqlfleet, targets: int, arguments: list[str], *checks: Callable[[str], None]) -> Turn:
    return timed(sqlfleet.command(*arguments), *checks, lambda _: sqlfleet.check_history(targets))


def hold(name: str, race: Race, rounds: int) -> list[str]:
    """Prints the results, and returns the goals that were missed."""
    print(f"\n{name}: {race.title}", flush=True)
    for turn in race.turns.values():
        race.before_warm_up()
        turn()
    os.sync()
    times = [{who: turn() for who, turn in race.turns.items()} for _ in range(rounds)]
    for who in race.turns:
        own = [seconds[who] for seconds in times]
        print(f"  {who:40} {median(own):8.4f} s  ({min(own):.4f} to {max(own):.4f})")
    verdicts = {}
    for goal in race.goals:
        ratio = median(seconds[goal.peer] / seconds[goal.ours] for seconds in times)
        verdicts[f"{goal.ours} is {ratio:.2f} times as fast as {goal.peer} (goal {goal.ratio})"] = ratio >= goal.ratio
    for who, peak in race.memory.items():
        verdicts[f"{who} took {peak():.0f} MB (goal {MOST_MEGABYTES})"] = peak() < MOST_MEGABYTES
    for verdict in verdicts:
        print(f"  {verdict}", flush=True)
    return [verdict for verdict, is_met in verdicts.items() if not is_met]
