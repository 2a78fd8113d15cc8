"""What the commands print for people."""

import json
import re
import textwrap
from pathlib import Path

import pytest

from netgraph.engine.models import SHARING_MODELS
from netgraph.text import with_notes

ONE_SEND = "workload: [{kind: send, src: 0, dst: 1, size: 1 kB}]\n"


def test_notes_are_wrapped_between_words_and_tables_are_not():
    table, note = "cell " * 40, "see a-long-name " * 20
    first, blank, *lines = with_notes([table], [note]).splitlines()
    assert (first, blank) == (table, "") and max(map(len, lines)) <= 100
    assert " ".join(lines).split() == ["Note:", *note.split()]


def test_a_swept_mapping_has_its_keys_in_one_order(cli):
    Path("s.yaml").write_text(
        "topology: {kind: ring, n: 3}\n"
        "sweep: {topology: [{kind: ring, n: 3}, {latency: 1 us, n: 4, kind: ring}]}\n" + ONE_SEND
    )
    printed = cli("sweep", "s.yaml", "--workers", 1)[1]
    assert '{"kind": "ring", "n": 3}' in printed and '{"kind": "ring", "n": 4, "latency": "1 us"}' in printed


def test_one_of_a_thing_is_singular(cli):
    Path("s.yaml").write_text("topology: {kind: star, n: 2}\nsweep: {seed: [0]}\n" + ONE_SEND)
    assert "(2 ranks, 1 switch)" in cli("inspect", "s.yaml")[1]
    assert "1 hop\n" in cli("inspect", "s.yaml", "--set", "topology={kind: mesh, shape: [2]}")[1]
    assert "\n1 point: " in cli("sweep", "s.yaml", "--workers", 1)[1]


@pytest.mark.parametrize("model", SHARING_MODELS.names())
def test_list_describes_each_sharing_model_and_all_its_options(cli, model):
    about = json.loads(cli("list", model, "--json")[1])["sharing"][model]
    assert about["help"] and about["help"].partition("\n")[0] in cli("list", "sharing")[1]
    headings = [line.partition(" : ")[0].split(", ") for line in about["help"].splitlines() if " : " in line]
    assert [name for names in headings for name in names] == list(about["parameters"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("faults", "slow_factor (default 0.5)"),
        ("events", "reroute_after (optional)"),
        ("memories", "place (default edges)"),
        ("chakra", "docs/reference/workload-files.md"),
        ("graphml", "topology: {file: PATH, format: graphml}"),
    ],
)
def test_list_describes_scenario_keys_and_file_formats(cli, name, words):
    assert words in cli("list", name)[1]


def test_list_offers_no_algorithm_the_root_that_belongs_to_the_step(cli):
    algorithms = json.loads(cli("list", "algorithms", "--json")[1])["algorithms"]
    assert algorithms["nccl"]["parameters"]["root"] == "set by the step"
    assert "nvls (optional)" in cli("list", "nccl")[1] and "root (" not in cli("list", "nccl")[1]


@pytest.mark.parametrize("key", ["faults", "events", "memories"])
def test_list_shows_a_scenario_key_as_yaml_that_runs(cli, key):
    page = cli("list", key)[1]
    assert ">>>" not in page and "with_" not in page
    example = textwrap.dedent(page.split("\n\n")[2])
    assert example.startswith(f"{key}:")
    Path("s.yaml").write_text(f"topology: {{kind: mesh, shape: [4, 4]}}\n{ONE_SEND}{example}")
    assert cli("run", "s.yaml", "--no-trace")[0] == 0


def test_a_sweep_shows_the_time_of_a_training_step(cli):
    Path("s.yaml").write_text(
        "topology: {kind: dgx_h100, nodes: 1}\nsweep: {seed: [0]}\n"
        "workload: [{kind: training, name: job, model: llama3-8b, zero: 1, batch: 16, at: 100 s}]"
    )
    header, row = cli("sweep", "s.yaml", "--workers", 1)[1].splitlines()[:2]
    assert "makespan  job: step time" in header
    makespan, step_time = map(float, re.findall(r"(\S+) s\b", row))
    assert makespan - step_time == pytest.approx(100, abs=0.06)
