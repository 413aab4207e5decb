"""A diagnosis in a few sentences, for the terminal and the page alike."""

from ortmatrix._diagnosis.records import Diagnosis

NAMES_SHOWN = 6


def finding(diagnosis: Diagnosis) -> list[str]:
    """Where the fault lies."""
    if not diagnosis.status.failed:
        return ["Nothing to diagnose: it does not fail on this target."] * diagnosis.status.good
    lines = [_where(diagnosis)]
    if diagnosis.accomplices:
        lines.append(f"It takes a second branch running beside them, such as {_some(diagnosis.accomplices)}.")
    if diagnosis.victim:
        lines.append(f"The error is raised by {diagnosis.victim}, which only inherits wrong values.")
    if blame := diagnosis.optimizer:
        through = f" Switching off {' and '.join(blame.names)} cures it." if blame.names else ""
        lines.append(f"The graph optimizer does it, from level {blame.level} up.{through}")
    return lines


def _where(diagnosis: Diagnosis) -> str:
    if names := diagnosis.culprits:
        inside = f", inside {' > '.join(diagnosis.inside)}" if diagnosis.inside else ""
        return f"Guilty node{'s' * (len(names) > 1)}: {_some(names)}{inside}"
    if diagnosis.suspects:
        share = f"{len(diagnosis.suspects)} of {diagnosis.case.nodes}"
        return f"Narrowed to {share} nodes: {_some(diagnosis.suspects)}"
    if diagnosis.no_node_is_guilty:
        return "No node is guilty: the fault lies in the file as a whole, or in the target."
    return "The guilty node was not found."


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
