"""Realistic runs in pairs: one healthy, and one with a single cause planted. Each function draws a `Case`."""

import re
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np

import netgraph as ng
from netgraph import topologies, workloads

LAYOUTS = [
    {"model": "llama3-8b", "layers": 8, "tp": 2, "pp": 2, "zero": 1},
    {"model": "llama3-8b", "layers": 4, "tp": 4, "zero": 3},
    {"model": "llama3-70b", "layers": 8, "tp": 8, "pp": 2, "zero": 1, "sequence_parallel": True},
    {"model": "mixtral-8x7b", "layers": 2, "tp": 2, "ep": 8, "zero": 1, "sequence_parallel": True},
]
COLLECTIVES = [workloads.all_reduce, workloads.all_gather, workloads.reduce_scatter, workloads.all_to_all]


class Case(NamedTuple):
    healthy: ng.Result
    planted: ng.Result
    words: list[str]  # regular expressions, all of which one sentence must match


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def run(graph, add, sharing="fair", routing=None):
    work = ng.Workload(graph)
    add(work)
    return ng.simulate(work, routing, sharing)


def without_classes(graph):
    """As a user would write it."""
    plain = nx.DiGraph()
    plain.add_nodes_from(graph.nodes(data=True))
    plain.add_edges_from(
        (a, b, {k: v for k, v in d.items() if k != "link_class"}) for a, b, d in graph.edges(data=True)
    )
    return plain


def cluster(rng, fabrics=("switch", "rail", "fat_tree"), **options):
    fabric = pick(rng, fabrics)
    options |= {} if fabric == "switch" else {"radix": 16, "nics_per_leaf": 2 if fabric == "rail" else 8}
    return topologies.gpu_like(4, gpu=pick(rng, ["A100", "H100"]), fabric=fabric, **options)


def cluster_job(rng):
    if rng.random() < 0.6:
        return partial(workloads.training, batch=32, sequence=1024, **pick(rng, LAYOUTS))
    return partial(pick(rng, COLLECTIVES), size=pick(rng, ["64 MB", "1 GB"]), algorithm="nccl")


def wafer(rng, **options):
    dies, shape = pick(rng, [((2, 2), (2, 3)), ((2, 1), (4, 4)), ((1, 1), (6, 4))])
    graph = topologies.wafer(dies, shape, "1 TB/s", "2 ns", inter_bandwidth="256 GB/s", **options)
    return without_classes(graph) if rng.random() < 0.3 else graph


def tiles(graph):
    return [node for node, kind in graph.nodes(data="kind") if kind != "memory"]


def wafer_job(rng):
    return partial(pick(rng, COLLECTIVES[:3]), size=pick(rng, ["16 MB", "256 MB"]))


def leaf_spine(rng, oversubscription=1):
    graph = topologies.leaf_spine(4, 4, 4 * oversubscription, "50 GB/s", "1 us")
    return without_classes(graph) if rng.random() < 0.4 else graph


def exchange(rng):
    """Each of 16 ranks sends to one under another leaf."""
    ranks, size, shift = np.arange(16), pick(rng, ["4 MB", "100 MB"]), pick(rng, [4, 8])
    return lambda work: work.send(ranks, np.roll(ranks, shift), size)


def with_slow_link(rng, graph, add, is_candidate, sharing="fair", routing=None):
    healthy = run(graph, add, sharing, routing)
    names, links = healthy.nodes["name"].to_pylist(), healthy.links.to_pylist()
    labels = {str(label): label for label in graph}
    used = [(labels[names[link["src"]]], labels[names[link["dst"]]]) for link in links if link["bytes"]]
    a, b = pick(rng, [link for link in used if is_candidate(*map(str, link))] or used)
    slowed = topologies.with_faults(graph, slow_links=[[a, b, pick(rng, [0.1, 0.2, 0.4, 0.6])]])
    return Case(healthy, run(slowed, add, sharing, routing), [rf"\b({a} -> {b}|{b} -> {a})\b", "slow"])


def slow_nic(rng):
    return with_slow_link(rng, cluster(rng), cluster_job(rng), lambda a, b: a.isdigit() and "nvswitch" not in b)


def slow_uplink(rng):
    def is_uplink(a, b):
        return b.startswith("spine")

    if rng.random() < 0.5:
        return with_slow_link(rng, cluster(rng, ["rail", "fat_tree"]), cluster_job(rng), is_uplink)
    sharing, routing = pick(rng, ["fair", "reserve", "hop"]), pick(rng, ["ecmp", "spray"])
    return with_slow_link(rng, leaf_spine(rng), exchange(rng), is_uplink, sharing, routing)


def slow_wafer_link(rng):
    return with_slow_link(rng, wafer(rng), wafer_job(rng), lambda a, b: True, pick(rng, ["fair", "reserve", "hop"]))


def straggler(rng):
    node, slower = int(rng.integers(16)), pick(rng, [1.15, 1.4, 2])
    words = [rf"Node {node} is a straggler"]
    if rng.random() < 0.6:
        graph, add = cluster(rng), partial(workloads.training, batch=32, sequence=1024, **pick(rng, LAYOUTS))
        slowed = graph.copy()
        slowed.nodes[node]["flops"] /= slower
        return Case(run(graph, add), run(slowed, add), words)
    graph, sharing = wafer(rng), pick(rng, ["fair", "reserve"])
    ranks = tiles(graph)
    times = 1e-3 * rng.uniform(0.98, 1.02, (3, len(ranks)))

    def iterations(work, factor=1):
        done = None
        for durations in times * np.where(np.arange(len(ranks)) == node, factor, 1):
            done = workloads.all_reduce(work, "16 MB", after=work.compute(ranks, durations, after=done))

    return Case(run(graph, iterations, sharing), run(graph, partial(iterations, factor=slower), sharing), words)


def hot_memory(rng):
    graph, sharing = (
        wafer(rng, edge_memory_bandwidth=pick(rng, ["128 GB/s", "512 GB/s"])),
        pick(rng, ["fair", "reserve"]),
    )
    memories = [node for node, kind in graph.nodes(data="kind") if kind == "memory"]
    hot, ranks = pick(rng, memories), tiles(graph)
    access, others = pick(rng, [workloads.memory_read, workloads.memory_write]), wafer_job(rng)
    moved = rng.permutation(len(ranks)) < pick(rng, [0.5, 0.8]) * len(ranks)

    def add(work, moved):
        done = [access(work, "32 MB", ranks=np.array(ranks)[~moved])]
        if moved.any():
            done.append(access(work, "32 MB", ranks=np.array(ranks)[moved], memory=hot))
        others(work, after=done)

    healthy, planted = (run(graph, partial(add, moved=moved & is_hot), sharing) for is_hot in (False, True))
    return Case(healthy, planted, [rf"Memory {hot} is hot"])


def neighbour(rng):
    """The job is called `job`, and the healthy run has no `noise`."""
    size = pick(rng, [1, 4, 16])
    if rng.random() < 0.5:
        graph, sharing, routing = cluster(rng, ["fat_tree"], oversubscription=4), "fair", pick(rng, ["ecmp", "spray"])
        ours, theirs = np.arange(32).reshape(4, 2, 4).transpose(1, 0, 2).reshape(2, -1)
        job = partial(pick(rng, COLLECTIVES), size="256 MB", algorithm="nccl", ranks=ours)
        if rng.random() < 0.5:
            job = partial(workloads.training, batch=16, sequence=1024, ranks=ours, **LAYOUTS[1])
            size *= 16
        noise = partial(workloads.all_to_all, size=size * 2**25, algorithm="nccl", ranks=theirs)
    else:
        graph, sharing, routing = wafer(rng), pick(rng, ["fair", "fair", "reserve", "hop"]), None
        job, noise = (
            partial(wafer_job(rng), size="64 MB"),
            partial(workloads.traffic, pattern="uniform", size=size * 10**6),
        )

    def both(work):
        noise(work, name="noise")
        job(work, name="job")

    healthy = run(graph, partial(job, name="job"), sharing, routing)
    return Case(healthy, run(graph, both, sharing, routing), ["[Ss]tep noise delayed step job"])


def collisions(rng):
    """The healthy run sprays its flows."""
    if rng.random() < 0.5:
        graph, add, sharing = cluster(rng, ["fat_tree"]), cluster_job(rng), "fair"
    else:
        graph = leaf_spine(rng) if rng.random() < 0.6 else topologies.fat_tree(4)
        add, sharing = exchange(rng), pick(rng, ["fair", "reserve", "hop"])
    return Case(run(graph, add, sharing, "spray"), run(graph, add, sharing, "ecmp"), ["Hash collisions"])


def oversubscription(rng):
    add, routing = cluster_job(rng), pick(rng, ["ecmp", "spray"])
    ratio, gpu = pick(rng, [2, 4]), pick(rng, ["A100", "H100"])
    build = partial(topologies.gpu_like, 4, gpu=gpu, fabric="fat_tree", radix=16, nics_per_leaf=8)
    healthy, planted = (run(build(oversubscription=each), add, "fair", routing) for each in (1, ratio))
    return Case(healthy, planted, [rf"Oversubscription \({ratio}:1\)"])


CAUSES = [slow_nic, slow_uplink, slow_wafer_link, straggler, hot_memory, neighbour, collisions, oversubscription]


def loss(case):
    """What the cause costs the job, in nanoseconds, and the job's healthy time."""
    healthy, planted = (
        result.summary()["steps"].get("job", {"finish_ns": result.makespan_ns})["finish_ns"] for result in case[:2]
    )
    return planted - healthy, healthy


def draw(cause, seed):
    """A case in which the cause costs at least 3%. One that costs nothing, such as a slow link with slack, is none."""
    rng = np.random.default_rng([CAUSES.index(cause), seed])
    while True:
        case = cause(rng)
        lost, healthy = loss(case)
        if lost > 0.03 * healthy:
            return case


def is_named(case, explanation):
    return any(all(re.search(words, sentence) for words in case.words) for sentence in explanation.findings)


def accusations(explanation):
    """The leading sentences that name one link, node or memory."""
    return [one for one in explanation.findings if re.search(r" -> |\b(Node|node|GPU|Memory|memory) \S*\d", one)]
