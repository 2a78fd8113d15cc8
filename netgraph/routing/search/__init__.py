"""Searches that find paths for whole arrays of pairs.

`distances.py` counts the hops from every node to many targets, and the paths of fewest hops are read from its table.
`latency.py` needs no table, as it searches from both ends of pairs that are near each other. A single search from a
set of sources, and one by costs other than hops, are library calls in `netgraph.topologies.search`.
"""
