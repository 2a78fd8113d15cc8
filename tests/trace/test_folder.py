import errno
import pickle

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

import netgraph as ng
from netgraph.trace import folder, parquet


def run(size=1000):
    work = ng.Workload(ng.topologies.mesh((3, 1), "1 GB/s"))
    with work.step("far"):
        sent = work.send(0, 2, size)
    with work.step("near"):
        work.send(1, 2, 10, after=work.compute(1, "1 us", after=sent))
    return ng.simulate(work)


def test_a_trace_reads_back_whole(tmp_path):
    result = run()
    for copy in (ng.load(result.write(tmp_path / "out")), pickle.loads(pickle.dumps(result))):
        assert all(copy.table(name) == result.table(name) for name in result.table_names)
        assert (copy.makespan, str(copy)) == (result.makespan, str(result))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_other_tools_read_the_files_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(run().write(tmp_path / "out"))
    busiest = duckdb.sql("""
        SELECT l.src, l.dst, sum(f.bytes) AS carried, list(DISTINCT step ORDER BY step)
        FROM 'flows.parquet' f JOIN 'routes.parquet' USING (route_id) JOIN 'links.parquet' l USING (link_id)
        GROUP BY ALL ORDER BY carried DESC LIMIT 10""")
    assert busiest.fetchall() == [(1, 2, 1010, ["far", "near"]), (0, 1, 1000, ["far"])]
    assert pl.read_parquet("flows.parquet")["after_op_id"].to_list() == [None, 1]


def test_no_column_with_nulls_is_delta_coded(tmp_path):
    """fastparquet refuses such a column."""
    out = run().write(tmp_path / "out")
    for table in ("flows", "tasks"):
        file = pq.ParquetFile(out / f"{table}.parquet")
        chunks = map(file.metadata.row_group(0).column, range(file.metadata.num_columns))
        assert [chunk.path_in_schema for chunk in chunks if "DELTA_BINARY_PACKED" in chunk.encodings] == ["op_id"]
        assert file.read()["op_id"].null_count == 0


def test_only_a_trace_is_replaced_and_only_by_a_whole_one(tmp_path, monkeypatch):
    out = run(1).write(tmp_path / "out")
    earlier = ng.load(out)
    run(2).write(out)
    assert (earlier.flows["bytes"][0].as_py(), ng.load(out).flows["bytes"][0].as_py()) == (1, 2)

    def full_disk(staging, *contents):
        (staging / "flows.parquet").write_text("half")
        raise OSError(28, "")

    with monkeypatch.context() as patch, pytest.raises(ng.NetgraphError, match="No space left"):
        patch.setattr(parquet, "write_tables", full_disk)
        run(3).write(out)
    with folder.claim(out), pytest.raises(ng.NetgraphError, match="another run"):
        run(3).write(out)
    (out / "thesis.txt").write_text("mine")
    with pytest.raises(ng.NetgraphError, match=r"holds thesis\.txt"):
        run(3).write(out)
    assert ng.load(out).flows["bytes"][0].as_py() == 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_damaged_mixed_and_newer_traces_are_refused(tmp_path, monkeypatch):
    out, other = run(1).write(tmp_path / "out"), run(2).write(tmp_path / "other")
    (other / "links.parquet").replace(out / "links.parquet")
    with pytest.raises(ng.NetgraphError, match="different runs"):
        ng.load(out)
    with pytest.raises(ng.NetgraphError, match=r"has no links\.parquet"):
        ng.load(other)
    data = bytearray((run().write(out) / "flows.parquet").read_bytes())
    chunk = pq.read_metadata(out / "flows.parquet").row_group(0).column(5)
    data[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    (out / "flows.parquet").write_bytes(data)
    with pytest.raises(ng.NetgraphError, match="damaged"):
        ng.load(out).table("flows")
    for change, cause in (
        (lambda t: t.slice(1), "1 row, but the run wrote 2"),
        (lambda t: t.drop(["hops"]), "hops"),
        (lambda t: t.drop(["delay_ns"]), "delay_ns"),
    ):
        flows = run().write(out) / "flows.parquet"
        metadata = pq.read_metadata(flows).metadata
        pq.write_table(change(pq.read_table(flows)).replace_schema_metadata(metadata), flows)
        with pytest.raises(ng.NetgraphError, match=f"has been changed.*{cause}"):
            ng.load(out)
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "FORMAT_VERSION", 99)
        run().write(out)
    with pytest.raises(ng.NetgraphError, match=r"format 99.*Upgrade"):
        ng.load(out)


def test_a_trace_replays_as_a_workload(tmp_path):
    result = run()
    work = ng.Workload(ng.topologies.mesh((3, 1), "1 GB/s"))
    ng.read_workload(work, result.write(tmp_path / "out"))
    columns = ["src", "dst", "bytes", "ready_ns", "finish_ns"]
    assert ng.simulate(work).table("flows", columns) == result.table("flows", columns)


def test_a_split_transfer_replays_whole(tmp_path):
    graph = ng.topologies.mesh((2, 2), "1 GB/s")
    work, again = ng.Workload(graph), ng.Workload(graph)
    work.send(0, 3, 1000, max_rate="500 MB/s")
    sprayed = ng.simulate(work, routing="spray")
    ng.read_workload(again, sprayed.write(tmp_path / "out"))
    replayed = ng.simulate(again, routing="xy").flows
    assert len(sprayed.flows) == 2
    assert (replayed["bytes"].to_pylist(), replayed["finish_ns"].to_pylist()) == ([1000], [2000])


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EIO])
def test_a_file_system_without_locks_still_takes_a_trace(code, tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(code, "")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    if code == errno.ENOLCK:
        assert ng.load(run().write(tmp_path / "out")).flows["bytes"].to_pylist() == [1000, 10]
    else:
        with pytest.raises(ng.NetgraphError, match="Input/output error"):
            run().write(tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"] * (code == errno.ENOLCK)


def test_init_on_a_full_disk_leaves_nothing(cli, tmp_path, monkeypatch):
    def full_disk(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(type(tmp_path), "write_bytes", full_disk)
    code, _, err = cli("init")
    assert (code, "No space left" in err, list(tmp_path.iterdir())) == (2, True, [])
