"""The table of collective algorithms."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

from netgraph.arrays import Array
from netgraph.errors import InputError, check_choice, context, shown
from netgraph.ops.workload import Workload
from netgraph.registry import Registry, check_names, name_of, parameters, users_code
from netgraph.workloads.collectives.schedule import KINDS, Schedule

# Op ids by group and rank, or a function that adds them, so that exits which nothing waits for cost nothing.
Exits: TypeAlias = Array | Callable[[], Array]

_COMMON_OPTIONS = ("seed", "root")  # every collective has them, and an algorithm may ignore them
_STEP_KEYS = ("size", "ranks", "algorithm", "detail", "name", "at", "after", "weight", "priority")


class CollectiveRequest(NamedTuple):
    """One collective, to be run in each of several groups of equal size."""

    work: Workload
    kind: str
    groups: Array  # a row of node ids for each
    size: int | Array  # bytes; for an all-to-all perhaps a matrix by source and destination, or one for each group
    after: Array | None = None  # the op that lets each member in, or NONE
    fluid: bool = False  # whether to fold rings

    @property
    def is_staggered(self) -> bool:
        """Whether the members of some group enter after different ops."""
        return self.after is not None and bool((self.after != self.after[..., :1]).any())


@dataclass(frozen=True, eq=False)
class Algorithm:
    """A way to do some `kinds` of collective.

    `make(schedule, **options)` fills in a `Schedule`. `emit(request, **options)` appends the ops of a
    `CollectiveRequest` itself and returns the exits. Given both, `emit` is a quicker way to the same ops, and returns
    None for the cases that it leaves to `make`.
    """

    name: str
    kinds: tuple[str, ...]
    make: Callable[..., Any] | None = None
    emit: Callable[..., Exits | None] | None = None
    built_in: bool = True  # users' schedules are checked before they are run

    @property
    def function(self) -> Callable[..., Any]:
        """The function whose parameters, after the first, are the algorithm's options."""
        return cast(Callable[..., Any], self.make or self.emit)

    def is_one_of(self, *names: str) -> bool:
        """Whether it is a built-in algorithm of such a name. A user's function or file may have the same."""
        return self.built_in and self.name in names

    def checked_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options to call it with. One that it lacks is an error."""
        ignored = set(_COMMON_OPTIONS) - set(parameters(self.function, 1))
        given = {key: value for key, value in options.items() if value is not None and key not in ignored}
        check_names(self.function, given, 1, f"the {self.name} algorithm", hints=_STEP_KEYS)
        return given

    def fill(self, schedule: Schedule, options: Mapping[str, Any]) -> Schedule:
        if self.make is None:
            raise InputError(f"the {self.name} algorithm makes flows without naming their chunks, so has no schedule")
        if self.built_in:
            self.make(schedule, **options)
        else:
            with context(f"algorithm {self.name}"), users_code("it"):
                self.make(schedule, **options)
        return schedule


@lru_cache(maxsize=64)  # so that the same function finds its cached schedules
def _users_algorithm(function: Callable[..., Any]) -> Algorithm:
    return Algorithm(name_of(function), getattr(function, "kinds", KINDS), make=function, built_in=False)


ALGORITHMS = Registry("algorithm", "netgraph.algorithms", _users_algorithm, key="algorithm")


def add_algorithm(algorithm: Algorithm) -> None:
    ALGORITHMS.entries[algorithm.name] = algorithm


def register_algorithm(
    function: Callable[..., object] | None = None, *, kinds: str | Iterable[str] | None = None
) -> Callable[..., Any]:
    """Offer a function as a collective `algorithm`, under its own name; use as a decorator.

    An installed package can offer one under the entry point `netgraph.algorithms` instead.

    Parameters
    ----------
    function : callable
        `function(schedule, **options)` fills in a `Schedule`. Its other parameters become options of the step.
    kinds : str or list of str, optional
        The collectives that it can do. By default it is tried for any.

    Examples
    --------
    >>> @ng.workloads.register_algorithm(kinds="broadcast")
    ... def relay(schedule):
    ...     for rank in range(schedule.ranks - 1):
    ...         schedule.send(rank, rank + 1, chunk=0, count=schedule.chunks)
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.broadcast(work, "1 MB", algorithm="relay")
    >>> ng.simulate(work).makespan
    0.003
    """
    if function is None:
        return lambda function: register_algorithm(function, kinds=kinds)
    if not inspect.isfunction(function):
        raise InputError(f"an algorithm must be a function of a schedule, not {shown(function)}")
    if is_built_in(function.__name__):
        raise InputError(f"{function.__name__} is a built-in algorithm; give yours another name")
    if kinds is not None:
        names = [kinds] if isinstance(kinds, str) else kinds
        vars(function)["kinds"] = tuple(check_choice("collective", kind, KINDS) for kind in names)
        _users_algorithm.cache_clear()
    return ALGORITHMS.register(function)


def is_built_in(name: str) -> bool:
    return name in ALGORITHMS.entries and ALGORITHMS.entries[name].built_in


def report_choice(work: Workload, **facts: object) -> None:
    """Say what an algorithm picked, if the open step is that one collective."""
    step = work.annotations.facts.get(work.current_step, {})
    if "collective" in step:
        step.update(facts)
