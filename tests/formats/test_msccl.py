import re

import pytest

import netgraph as ng
from netgraph.errors import InputError
from tests.formats.workload_fixtures import collective, msccl_ring, msccl_text, write_trace

TOPOLOGY = {"kind": "fully_connected", "n": 6, "bandwidth": "1 GB/s", "latency": "100 ns"}
PAIR = msccl_text([[(1, -1, ["s"])], [(-1, 0, ["r"])]])


def run(folder, text, *steps, encoding="utf-8", **options):
    (folder / "mine.xml").write_text(text, encoding)
    steps = steps or [{"file": folder / "mine.xml", "size": 4000, **options}]
    return ng.run({"topology": TOPOLOGY, "sharing": "fair", "workload": list(steps)})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_ring_as_a_step(tmp_path, encoding):
    text = f'\n<?xml version="1.0" encoding="{encoding}"?>\n<!-- mine -->\n' + msccl_ring(4)
    result = run(tmp_path, text, encoding=encoding, ranks=[5, 3, 1, 0], name="sum")
    assert result.makespan == pytest.approx(6 * 1100e-9)
    assert {(flow["src"], flow["dst"]) for flow in result.flows.to_pylist()} == {(5, 3), (3, 1), (1, 0), (0, 5)}
    assert result.summary()["steps"]["sum"]["busbw"] == pytest.approx(1e9 / 1.1)


def test_as_the_algorithm_of_our_collectives_and_of_imported_ones(tmp_path):
    algorithm = str(tmp_path / "mine.xml")
    ours = {"kind": "all_reduce", "name": "a", "size": 4000, "ranks": [0, 1, 2, 3], "algorithm": algorithm}
    theirs = {
        "file": write_trace(tmp_path, [[collective(1, 8000)]] * 4),
        "algorithm": {"file": algorithm},
        "after": "a",
    }
    assert run(tmp_path, msccl_ring(4), ours, theirs).makespan == pytest.approx(6 * 1100e-9 + 6 * 2100e-9)
    with pytest.raises(InputError, match="for 4 ranks, not 6"):
        run(tmp_path, msccl_ring(4), ours | {"ranks": None})
    with pytest.raises(InputError, match="does not apply to all_gather"):
        run(tmp_path, msccl_ring(4), ours | {"kind": "all_gather"})


@pytest.mark.parametrize(("second", "turns"), [(["s"], 1), ([("nop", 0, 0), "s"], 2)])
def test_thread_blocks_run_at_once_unless_one_waits(tmp_path, second, turns):
    text = msccl_text([[(1, -1, ["s"]), (2, -1, second)], [(-1, 0, ["r"])], [(-1, 0, ["r"])]], "custom")
    assert run(tmp_path, text).makespan == pytest.approx(turns * 4100e-9)


def test_a_size_is_needed_and_checked_against_the_files_range(tmp_path):
    with pytest.raises(InputError, match="give `size`"):
        run(tmp_path, PAIR, size=None)
    assert "outside" in run(tmp_path, PAIR.replace("<algo", '<algo maxBytes="100"')).summary()["notes"][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (msccl_text([[(1, -1, ["s", "s"])], [(-1, 0, ["r"])]]), r"mine.xml:5: an unmatched send"),
        (msccl_text([[], [(-1, 0, ["r"])]]), r"mine.xml:6: an unmatched receive"),
        (msccl_text([[(1, 1, ["r", "s"])], [(0, 0, ["r", "s"])]]), r"mine.xml:4: a dependency cycle.*4, 11, 10, 5"),
        (msccl_text([[(-1, -1, [("cpy", 3, 0)])]]), r"mine.xml:4: .*thread block 3, which gpu 0 lacks"),
        (PAIR.replace('"r" cnt="1"', '"r" cnt="2"'), r"mine.xml:9: it receives 2 chunks"),
        (PAIR.replace('ngpus="2"', 'ngpus="3"'), r"gpu 2 is not in the file"),
        (PAIR.replace('send="1"', 'send="-1"'), r"mine.xml:4: .*without that peer"),
        (PAIR.replace('type="s"', 'type="put"'), r"mine.xml:4: unknown `type` 'put'"),
        (PAIR[:-30], r"mine.xml:9: not valid XML, or the file is truncated"),
        ("<algo>" + "<gpu>" * 100_000, r"mine.xml:1: 'gpu' is out of place"),
        ('<!DOCTYPE algo [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>' + PAIR, r"mine.xml:1: a DOCTYPE"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, text)


def test_a_schedule_called_ring_is_not_taken_for_the_built_in_one(tmp_path):
    (tmp_path / "ring.xml").write_text(msccl_ring(4).replace('name="mine"', 'name="ring"'))
    work = ng.Workload(ng.topologies.mesh((2, 2)))
    ng.workloads.all_reduce(work, 4000, algorithm=tmp_path / "ring.xml", after=work.wait())
    flows = ng.simulate(work).flows.to_pylist()
    assert {(flow["src"], flow["dst"]) for flow in flows} == {(0, 1), (1, 2), (2, 3), (3, 0)}


def test_as_the_algorithm_of_a_training_job(tmp_path):
    (tmp_path / "mine.xml").write_text(msccl_ring(4))
    work = ng.Workload(ng.topologies.ring(4))
    ng.workloads.training(work, layers=1, hidden=64, heads=4, algorithm={"file": tmp_path / "mine.xml"})
    assert ng.simulate(work).summary()["flows"] == 4 * 6  # one all-reduce of the gradients


@pytest.mark.parametrize("as_step", [True, False])
def test_a_message_takes_the_channel_of_its_thread_block(tmp_path, as_step):
    text = msccl_text([[(1, -1, ["s", "s"])] * 2, [(-1, 0, ["r", "r"])] * 2])
    text = re.sub(r'(<tb id="1".*chan=)"0"', r'\1"5"', text)
    file = tmp_path / "mine.xml"
    step = {"file": file} if as_step else {"kind": "all_reduce", "algorithm": file}
    flows = run(tmp_path, text, step | {"size": 4000, "ranks": [0, 1]}).flows
    assert sorted(flows["connection"].to_pylist()) == [0, 0, 5, 5]
