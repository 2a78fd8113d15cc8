"""The node that a table's cell names."""

import re

from netgraph.errors import InputError
from netgraph.tabular.cells import whole_label
from netgraph.topologies.fabric import Fabric


def node_named(fabric: Fabric, text: str) -> int:
    """The node with this label or else, for text such as (3, 4), this coord."""
    try:
        return fabric.node(text)
    except InputError:
        if re.fullmatch(r"[(\[]\s*\d{1,9}(\s*,\s*\d{1,9})*\s*[)\]]", text):
            return fabric.node([int(number) for number in re.findall(r"\d+", text)])
        return fabric.node(whole_label(text))
