import numpy as np
import pytest

import netgraph as ng
from netgraph.workloads.collectives.algorithm import ALGORITHMS
from tests.support import paths_of

check = ng.workloads.check_algorithm


def chain(schedule, back=True):
    """Sum along the line of ranks, and pass the result back."""
    schedule.chunks = 1
    for rank in range(1, schedule.ranks):
        schedule.send(rank - 1, rank, 0, reduce=True)
    for rank in range(schedule.ranks - 1, 0, -1) if back else ():
        schedule.send(rank, rank - 1, 0)


def test_a_registered_algorithm_runs_by_name(monkeypatch):
    monkeypatch.setattr(ALGORITHMS, "entries", dict(ALGORITHMS.entries))
    ng.workloads.register_algorithm(kinds="all_reduce")(chain)
    check("chain", "all_reduce")
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s", "1 us"))
    ng.workloads.all_reduce(work, 1000, algorithm="chain")
    assert ng.simulate(work).makespan == pytest.approx(6 * 2e-6)
    with pytest.raises(ng.NetgraphError, match="does not apply to all_gather"):
        ng.workloads.all_gather(work, 1000, algorithm="chain")


def test_from_a_file_with_options_and_paths(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def detour(schedule, via):\n"
        "    src, dst = schedule.nodes\n"
        "    schedule.send(0, 1, 0, schedule.chunks, path=[src, *via, dst])\n"
    )
    (tmp_path / "s.yaml").write_text(
        "topology: {kind: ring, n: 4}\n"
        "workload: [{kind: broadcast, size: 10, ranks: [0, 1], algorithm: 'mine.py:detour', via: [3, 2]}]\n"
    )
    assert paths_of(ng.run(tmp_path / "s.yaml")) == [["0", "3", "2", "1"]]


def test_a_wrong_schedule_is_not_timed():
    with pytest.raises(ng.NetgraphError, match="rank 0 ends with chunk 0 lacking the data of ranks 1, 2"):
        ng.workloads.all_reduce(ng.Workload(ng.topologies.ring(3)), 9, algorithm=chain, back=False)


def test_messages_of_one_call_do_not_see_each_other():
    check(lambda s: s.send([0, 1], [1, 0], 0, 2, reduce=True), "all_reduce", 2)


def racing(schedule):
    schedule.send(0, 1, 0, 3)
    schedule.send(1, 2, 0, 3, after=[])


def waiting_indirectly(schedule):
    first = schedule.send(0, 1, [[0, 1, 2]])
    schedule.send(1, 2, 0, 3, after=schedule.wait(1, first))


def test_a_dependency_may_be_indirect():
    check(waiting_indirectly, "broadcast", 3)


@pytest.mark.parametrize(
    ("kind", "algorithm", "message"),
    [
        ("all_reduce", lambda s: [s.send(a, 1 - a, 0, reduce=True) for a in (0, 1)], "data of rank 0 twice in chunk 0"),
        ("reduce", lambda s: s.send([1, 2], 0, 0, 3), "lacking the data of ranks 0, 1"),
        ("broadcast", racing, "does not wait for message 3"),
        ("all_gather", lambda s: s.send(0, 1, 2), "rank 0 sends chunk 2 to 1 but does not have it"),
        ("all_gather", lambda s: s.send(0, 1, 0, reduce=True), "sums nothing"),
        ("all_to_all", lambda s: s.send(0, 1, 1), "rank 2 never gets chunk 2"),
        ("send_recv", lambda s: s.send([0, 1, 2], [2, 0, 1], [0, 1, 2]), "rank 1 never gets chunk 0"),
        ("scatter", lambda s: s.send(0, [1, 2], [2, 1]), "rank 1 never gets chunk 1"),
        ("gather", lambda s: setattr(s, "chunks", 4), "multiple of 3 chunks"),
        ("barrier", lambda s: s.send([1, 2], 0, 0), "rank 1 can leave the barrier before the entry of ranks 0, 2"),
        ("gather", lambda s: s.send(0, 3, 0), "`dst` takes whole numbers from 0 to 2"),
        ("gather", lambda s: s.send(0, 1, 2, 2), "runs past the last"),
        ("gather", lambda s: s.send(0, 1, 0, after=7), "`after` takes"),
        ("gather", lambda s: s.send([0, 1], [0, 1, 2], 0), "one length"),
        ("gather", lambda s: 1 / 0, r"test_own_algorithms.py:\d+: ZeroDivisionError"),
    ],
)
def test_the_checker_names_the_fault(kind, algorithm, message):
    with pytest.raises(ng.NetgraphError, match=message):
        check(algorithm, kind, 3)


def test_built_in_names_are_kept():
    def ring(schedule):
        pass

    with pytest.raises(ng.NetgraphError, match="built-in"):
        ng.workloads.register_algorithm(ring)


def test_a_function_called_ring_is_not_taken_for_the_built_in_one():
    def ring(schedule):
        chain(schedule)

    work = ng.Workload(ng.topologies.mesh((2, 2), "1 GB/s", "1 us"))
    ng.workloads.all_reduce(work, 1000, algorithm=ring, after=work.wait())
    # In rank order, the two messages between 1 and 2 cross two links each.
    assert ng.simulate(work).makespan == pytest.approx(6e-6 + 8e-6)


@pytest.mark.parametrize("wrap", [lambda table: table, lambda table: lambda: table], ids=["array", "function"])
def test_options_that_print_alike_get_schedules_of_their_own(wrap):
    def repeated(schedule, table):
        for _ in range((table() if callable(table) else table)[1000]):
            schedule.send(0, 1, 0, schedule.chunks)

    work = ng.Workload(ng.topologies.ring(2))
    for times in (1, 5):
        ng.workloads.broadcast(work, 10, algorithm=repeated, table=wrap(np.pad([times], 1000)))
    assert ng.simulate(work).summary()["flows"] == 1 + 5
