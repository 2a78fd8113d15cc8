"""What several test modules share."""

import json
import random
from pathlib import Path

import networkx as nx
import pytest

import netgraph as ng
from validation.samples import SAMPLES

ROOT = Path(__file__).parents[1]
ENGINES = ("simpy", "compiled")
SHARINGS = ("reserve", "fair", "hop", "ideal")


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / name).read_text())


def sample(name):
    """One of other people's files, which live outside the repository."""
    path = SAMPLES / name
    if not path.exists():
        pytest.skip(f"the sample {name} is not here")
    return path


def column(table, name):
    return table[name].to_pylist()


def paths_of(result):
    """Each flow's path, as node names."""
    names, heads = column(result.nodes, "name"), column(result.links, "dst")
    routes = {}
    for row in result.routes.to_pylist():
        routes.setdefault(row["route_id"], []).append(names[heads[row["link_id"]]])
    return [[names[flow["src"]], *routes.get(flow["route_id"], [])] for flow in result.flows.to_pylist()]


def palm_wafer(config):
    """The wafers that PALM's reference results were made on."""
    dies, intra = {"wafer.json": ((5, 4), 1024e9), "tile.json": ((1, 1), 10240e9)}[config]
    return ng.topologies.wafer(
        dies, (4, 4), intra, "1 ns", inter_bandwidth=intra / 4, edge_memory_bandwidth=256e9, memory_latency="1 ns"
    )


def random_graph(rng, bandwidths=(1e9, 2e9, 4e9, 3e12)):
    """Strongly connected, with lanes and shared resources. Round figures make ties common."""
    count = rng.randint(2, 7)
    edges = {(node, (node + 1) % count) for node in range(count)}
    edges |= {tuple(rng.sample(range(count), 2)) for _ in range(rng.randint(0, 2 * count))}

    def figures():
        return {"bandwidth": rng.choice(bandwidths), "lanes": rng.choice([1, 1, 2, 3])}

    buses = [{"resource": f"bus{bus}", **figures()} for bus in range(2)]
    graph = nx.DiGraph()
    graph.add_nodes_from(range(count))
    for edge in sorted(edges):
        shared = rng.choice(buses) if rng.random() < 0.25 else figures()
        graph.add_edge(*edge, latency=rng.choice([0, 0, 1e-9, 1e-6]), **shared)
    return graph


def random_workload(seed, sizes=(0, 1, 1000, 1000, 2000, 4000), **graph_options):
    """Transfers with every option, computes and waits, with dependencies."""
    rng = random.Random(seed)
    graph = random_graph(rng, **graph_options)
    work, nodes = ng.Workload(graph), list(graph)
    for op in range(rng.randint(1, 50)):
        when = {
            "after": rng.sample(range(op), min(op, rng.choice([0, 0, 1, 1, 2, 3]))),
            "at": rng.choice([0, 0, 0, 1e-6, 2e-6]),
        }
        roll, src, dst = rng.random(), rng.choice(nodes), rng.choice(nodes)
        if roll < 0.1:
            work.wait(rng.choice([0, 1e-6]), **when)
        elif roll < 0.25:
            work.compute(src, rng.choice([0, 1e-6, 2e-6]), unit=rng.choice("ab"), **when)
        else:
            via = rng.choice(nodes)
            detour = nx.shortest_path(graph, src, via) + nx.shortest_path(graph, via, dst)[1:]
            options = {"delay": 1e-6, "max_rate": 5e8, "efficiency": 0.5, "path": detour}
            work.send(src, dst, rng.choice(sizes), **when, **{k: v for k, v in options.items() if rng.random() < 0.15})
    return work


def assert_engines_agree(work, sharing, **options):
    """Identical traces; under `fair`, times within 1e-9 relative or a few picoseconds."""
    simpy, compiled = (ng.simulate(work, sharing=sharing, engine=engine, **options) for engine in ENGINES)
    is_fair = simpy.summary()["sharing"] == "fair"
    for name in simpy.table_names:
        ours, theirs = simpy.table(name).to_pydict(), compiled.table(name).to_pydict()
        for key, values in ours.items():
            inexact = is_fair and key in ("ready_ns", "start_ns", "finish_ns", "stalled_ns", "utilization")
            if inexact:
                theirs[key] = [value or 0 for value in theirs[key]]
                values = pytest.approx([value or 0 for value in values], rel=1e-9, abs=0.005)
            assert theirs[key] == values, (name, key)
    return compiled
