"""Asking a routing function for its next hops in every state that traffic can reach, and checking the answers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.errors import InputError, LimitError, RoutingError, check_count, closest, context, listed, shown
from netgraph.limits import MAX_ROUTING_STATES, MAX_VIRTUAL_CHANNELS
from netgraph.registry import check_options, parameters, users_code
from netgraph.routing.channel_classes import ANY, HopClasses
from netgraph.routing.cut_off import check_not_cut_off
from netgraph.routing.grid_lines import at_rank, grid_ends, suits_xy
from netgraph.routing.next_hop_table import ARRIVED, NextHopTable
from netgraph.routing.strategy import no_path
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.layout import grid_of, home_of

_FROM_PACKET = ("previous", "src", "vc_class")  # the further parameters that a routing function may take
GO_ROUND = "`up_down` and `shortest` go round faults"

_DEAD_END = -2  # in place of a state


class Question(NamedTuple):
    """A routing function's arguments, as node ids. Those that it does not take are None."""

    node: int
    dst: int
    previous: int | None
    src: int | None
    vc_class: int | None


class Hop(NamedTuple):
    link: int
    node: int
    vc_class: int


class State(NamedTuple):
    """A packet on its way to `end`. The function sees routers, and the links of `injection` lead to the first."""

    question: Question
    end: int
    injection: tuple[int, ...] = ()


class RoutingFunction:
    """`function(graph, node, dst)` with its options. If it `avoids_faults`, hops that lead nowhere are left out."""

    def __init__(
        self, function: Callable[..., Any], name: str, options: Mapping[str, Any], avoids_faults: bool = False
    ) -> None:
        self.function, self.avoids_faults = function, avoids_faults
        signature = inspect.signature(function)
        self.takes = [key for key in _FROM_PACKET if key in list(signature.parameters)[3:]]
        try:
            signature.bind_partial(None, None, None)
        except TypeError:
            raise InputError(f"{name} must take (graph, node, dst) and return next hops") from None
        if supplied := set(options) & set(self.takes):
            raise InputError(f"`{supplied.pop()}` comes from the packet, so it is no option of {name}")
        own = parameters(function, 3)
        unset = [key for key in own if key not in options and key not in self.takes]
        required = [key for key in unset if own[key].default is inspect.Parameter.empty]
        if required and options.keys() <= own.keys():  # otherwise an option is misspelt, which is refused below
            raise InputError(
                f"it needs `{required[0]}`; netgraph fills in only `previous`, `src` and `vc_class`, so rename "
                "it, or give it as an option"
            )
        self.notes = [
            f"{name} takes `{key}`, which keeps its default; did you mean `{meant}`, which netgraph fills in?"
            for key in unset
            if own[key].default is None and (meant := closest(key, _FROM_PACKET)) and meant not in self.takes
        ]
        with_packet = partial(function, **dict.fromkeys(self.takes))
        with_packet.__name__ = name  # type: ignore[attr-defined]
        self.options = check_options(with_packet, options, 3)

    def question(self, node: int, dst: int, previous: int | None, src: int | None, vc_class: int) -> Question:
        takes = self.takes
        return Question(
            node,
            dst,
            previous if "previous" in takes else None,
            src if "src" in takes else None,
            vc_class if "vc_class" in takes and vc_class != ANY else None,
        )

    def ask(self, fabric: Fabric, question: Question) -> list[Hop]:
        labels, node, dst = fabric.labels, question.node, question.dst
        extra = {name: getattr(question, name) for name in self.takes}
        extra |= {name: labels[value] for name, value in extra.items() if name != "vc_class" and value is not None}
        where = f"at {fabric.names[node]} for destination {fabric.names[dst]}"
        with users_code(f"the call {where}", RoutingError):
            answer = self.function(fabric.graph, labels[node], labels[dst], **self.options, **extra)
            offers = _offers(answer, fabric, node)
        with context(where):
            hops = [hop for offer in offers if (hop := self._hop(fabric, node, dst, offer))]
            if not hops and not self.avoids_faults:
                raise RoutingError(f"it gave {shown(answer)}, which is no way on; return a list of next hops")
        return hops

    def _hop(self, fabric: Fabric, node: int, dst: int, offer: Any) -> Hop | None:
        links, vc_class = _links_from(fabric, node), ANY
        if isinstance(offer, tuple | list) and len(offer) == 2 and not _is_node(offer, fabric):
            offer, vc_class = offer[0], check_count("a class", offer[1], 0, MAX_VIRTUAL_CHANNELS - 1)
        other = fabric.index[offer] if _is_node(offer, fabric) else None
        if other is not None and other in links and (other == dst or fabric.transit[other]):
            return Hop(links[other], other, vc_class)
        if self.avoids_faults:
            return None
        if other in links:
            raise RoutingError(f"it offers {shown(offer)}, whose `transit` is false")
        neighbours = listed(fabric.names[neighbour] for neighbour in links) or "none"
        if other is None or other == node:
            raise RoutingError(f"it offers {shown(offer)}, which is not a neighbour; those are {neighbours}")
        raise RoutingError(
            f"it offers {shown(offer)}, but the link {fabric.names[node]} -> {fabric.names[other]} is dead or missing; "
            f"offer only the neighbours in `graph[node]`, which are {neighbours}"
        )


def _is_node(label: Any, fabric: Fabric) -> bool:
    return label in fabric.graph and not isinstance(label, bool)


def _offers(answer: Any, fabric: Fabric, node: int) -> list[Any]:
    """A single next hop may come without its list. A pair may not, since it could be two nodes."""
    if _is_node(answer, fabric):
        return [answer]
    if isinstance(answer, str) or not isinstance(answer, Iterable):
        return [] if answer is None else [answer]
    offers = list(islice(answer, len(_links_from(fabric, node)) * MAX_VIRTUAL_CHANNELS + 1))
    if isinstance(answer, set | frozenset):  # its order can change from one process to the next
        offers.sort(key=str)
    return offers


@per_fabric
def _links_from(fabric: Fabric, node: int) -> dict[int, int]:
    """A node's links, by the neighbour that each leads to."""
    links = range(fabric.out_links[node], fabric.out_links[node + 1])
    return dict(zip(fabric.link_dst[links.start : links.stop].tolist(), links, strict=True))


@per_fabric
def _answers(fabric: Fabric, function: RoutingFunction) -> dict[Question, list[Hop]]:
    return {}


def gives_no_classes(fabric: Fabric, function: RoutingFunction) -> bool:
    """Whether the function has been asked, and has never given a class."""
    answers = _answers(fabric, function).values()
    return bool(answers) and all(hop.vc_class == ANY for hops in answers for hop in hops)


def tabulate(fabric: Fabric, function: RoutingFunction, src: Array, dst: Array) -> tuple[NextHopTable, Array]:
    """The table of every state that these pairs can reach, and the state in which each pair starts."""
    check_not_cut_off(fabric, src, dst)
    search = _Search(fabric, function)
    starts = [search.visit(state) for state in _first_states(fabric, function, src, dst)]
    if _DEAD_END in starts:
        pair = starts.index(_DEAD_END)
        raise RoutingError(
            f"every path that it allows from {fabric.names[src[pair]]} to {fabric.names[dst[pair]]} meets a link "
            f"that is dead or missing; {GO_ROUND}"
        )
    links, next_states, classes = np.array(search.options, np.int32).reshape(-1, 3).T.copy()
    table = NextHopTable(
        Ragged(offsets_of(np.array(search.counts)), links),
        next_states,
        HopClasses(classes, int(classes.max(initial=0)) + 1),
        np.array(search.most_hops, np.int32),
    )
    return table, np.array(starts, np.int32)


def _first_states(fabric: Fabric, function: RoutingFunction, src: Array, dst: Array) -> Iterator[State]:
    """On a grid the function routes between routers. Elsewhere it is only spared a host that has a single link."""
    sender, last, grid = src, dst, grid_of(fabric)
    on_grid = grid is not None and (grid.position[home_of(fabric)[fabric.ranks], 0] >= 0).all()
    if on_grid or suits_xy(fabric):
        sender, first, last = _through_ranks(fabric, src, dst)
    else:
        hosts = np.flatnonzero(~fabric.transit[src] & (np.diff(fabric.out_links)[src] == 1))
        switches = fabric.link_dst[fabric.out_links[src[hosts]]]
        first = src.copy()
        first[hosts] = np.where(fabric.transit[switches], switches, src[hosts])
    origin = first if on_grid else src
    columns = (origin, first, last, dst, fabric.links_between(src, sender), fabric.links_between(sender, first))
    for start, node, goal, end, *links in zip(*(column.tolist() for column in columns), strict=True):
        question = function.question(node, goal, None if start == node else start, start, ANY)
        yield State(question, end, tuple(link for link in links if link >= 0))


def _through_ranks(fabric: Fabric, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """The node that injects for each `src`, and where the pair gets on and off the grid.

    A rank injects for its memories, and its own traffic with them stays off the grid.
    """
    sender, receiver = at_rank(fabric, src)[0], at_rank(fabric, dst, incoming=True)[0]
    first, last = (np.where(sender == receiver, sender, nodes) for nodes in grid_ends(fabric, src, dst)[:2])
    passed = np.stack([sender, first, last, receiver])
    if (blocked := (~fabric.transit[passed] & (passed != src) & (passed != dst)).any(axis=0)).any():
        raise no_path(fabric, src[blocked.argmax()], dst[blocked.argmax()])
    return sender, first, last


class _Search:
    """Depth first. A state is numbered once all that follow it are, so one that is met while open closes a loop."""

    def __init__(self, fabric: Fabric, function: RoutingFunction) -> None:
        self.fabric, self.function, self.answers = fabric, function, _answers(fabric, function)
        self.numbers: dict[State | None, int] = {None: ARRIVED}
        self.options: list[int] = []  # a link, a next state and a class for each
        self.counts: list[int] = []
        self.most_hops: list[int] = []

    def visit(self, start: State) -> int:
        stack, opened = [start], dict[State, list[tuple[int, State | None, int]]]()
        while stack:
            state = stack[-1]
            if state in self.numbers:
                stack.pop()
            elif state in opened:
                self._number(state, opened.pop(state))
            else:
                opened[state] = self._options(state)
                for _, following, _ in opened[state]:
                    if following in opened:
                        raise self._loop_error(list(opened), following)
                    if following is not None and following not in self.numbers:
                        stack.append(following)
        return self.numbers[start]

    def _options(self, state: State) -> list[tuple[int, State | None, int]]:
        question, end = state.question, state.end
        if state.injection:
            link, rest = state.injection[0], state.injection[1:]
            return [(link, None if self.fabric.link_dst[link] == end else State(question, end, rest), ANY)]
        if question.node == question.dst:
            links = _links_from(self.fabric, question.node)
            if end in links:
                return [(links[end], None, ANY)]
            rank = int(at_rank(self.fabric, np.array([end]), incoming=True)[0][0])  # on which the memory `end` hangs
            return [(links[rank], State(question._replace(node=rank, dst=rank), end), ANY)]
        if question not in self.answers:
            self.answers[question] = self.function.ask(self.fabric, question)
        options: list[tuple[int, State | None, int]] = []
        for link, node, vc_class in self.answers[question]:
            following = self.function.question(node, question.dst, question.node, question.src, vc_class)
            options.append((link, None if node == end else State(following, end), vc_class))
        return options

    def _number(self, state: State, options: list[tuple[int, State | None, int]]) -> None:
        if len(self.numbers) > MAX_ROUTING_STATES:
            raise LimitError(
                f"the traffic can reach more than the limit of {MAX_ROUTING_STATES:,} routing states; use a smaller "
                "fabric, fewer destinations, or a function that does not take `src`"
            )
        count = most_hops = 0
        for link, following, vc_class in options:
            if (number := self.numbers[following]) != _DEAD_END:
                self.options += (link, number, vc_class)
                count, most_hops = count + 1, max(most_hops, 1 if number == ARRIVED else self.most_hops[number] + 1)
        self.numbers[state] = len(self.counts) if count else _DEAD_END
        if count:
            self.counts.append(count)
            self.most_hops.append(most_hops)

    def _loop_error(self, path: list[State], repeated: State) -> RoutingError:
        names = [self.fabric.names[state.question.node] for state in [*path[path.index(repeated) :], repeated]]
        return RoutingError(
            f"at {names[0]} for destination {self.fabric.names[repeated.end]}: it can go round the loop "
            f"{listed(names, 12)} for ever"
        )
