"""The chore that rewrites a model into a new file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ortmatrix._cases.external_data import external_files, link_or_copy, place_data
from ortmatrix._cases.model_file import load_model
from ortmatrix._cases.walk import all_graphs
from ortmatrix._diagnosis.rewrites.edit import Edit, names_in_use, remove_where
from ortmatrix._diagnosis.rewrites.table import REWRITES


def apply(
    source: str,
    destination: str,
    steps: Sequence[tuple[str, Mapping[str, Any]]],
    shapes: Mapping[str, Sequence[int]],
) -> dict[str, Any] | None:
    """`destination` is in a scratch folder. Writes nothing when a step finds nothing to change."""
    path = Path(source)
    edit = Edit(load_model(path), path.parent, shapes)
    read_before = names_in_use(edit.model)
    summaries = []
    for name, arguments in steps:
        summaries.append(REWRITES[name].change(edit, **arguments))
        if not summaries[-1]:
            return None
    # Weights that a rewrite replaced. Those that were unused all along are the user's business.
    dropped = read_before - names_in_use(edit.model)
    for graph in all_graphs(edit.model):
        remove_where(graph.initializer, lambda tensor: tensor.name in dropped)
    Path(destination).write_bytes(edit.model.SerializeToString())
    place_data(path, external_files(edit.model, path), Path(destination).parent, link_or_copy)
    return {"summaries": summaries, "notes": edit.notes, "unzipped": edit.unzipped}
