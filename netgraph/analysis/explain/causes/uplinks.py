"""Contention between switches: flows that routing put on one link, or more traffic than all the links can carry."""

import numpy as np

from netgraph.analysis.explain.evidence import NOTICEABLE, Cause, Evidence
from netgraph.analysis.explain.uplink_losses import Loss, is_hashed, oversubscription_ratio


def collisions(evidence: Evidence) -> Cause | None:
    losses, routing = evidence.uplinks.collisions, evidence.trace.summary["routing"]
    if (time := sum(loss.time for loss in losses)) < NOTICEABLE * evidence.trace.end:
        return None
    where, link = _mainly(evidence, losses)
    advice = "`balance: load`" if len(evidence.trace.split) else "`spray`, which splits each flow over several paths"
    if evidence.trace.sprays_by_load:
        advice = "a larger `k`, for more paths"
    title = "Hash collisions" if is_hashed(evidence.trace) else "Collisions"
    text = f"{title} cost an estimated {evidence.cost(time)}{where}: routing `{routing}` puts several flows on one of"
    text += f" the {evidence.peers.class_title(link)} while others as good have room. Try {advice}."
    return Cause("collisions", evidence.peers.class_name(link), time, text)


def oversubscription(evidence: Evidence) -> Cause | None:
    losses = evidence.uplinks.oversubscription
    if (time := sum(loss.time for loss in losses)) < NOTICEABLE * evidence.trace.end:
        return None
    where, link = _mainly(evidence, losses)
    title, ratio = evidence.peers.class_title(link), oversubscription_ratio(evidence.peers, link)
    text = f"Oversubscription ({ratio:.3g}:1) of the {title} costs an estimated {evidence.cost(time)}{where};"
    text += " spreading the flows cannot help, so add such links or keep that traffic under one switch."
    return Cause("oversubscription", evidence.peers.class_name(link), time, text)


def _mainly(evidence: Evidence, losses: list[Loss]) -> tuple[str, int]:
    """A clause on the step that has most of the losses, and the link that has."""
    places, links, times = map(np.array, zip(*losses, strict=True))
    where = evidence.mostly_in(np.bincount(places, times, len(evidence.path.rows)))
    return where, int(np.bincount(links, times).argmax())
