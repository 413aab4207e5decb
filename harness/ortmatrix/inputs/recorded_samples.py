"""Takes `--samples` from a recording. Each model gets the runs of the recorded model that it stands for."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

from ortmatrix.graph.facts import read_facts
from ortmatrix.inputs.given import UserValue
from ortmatrix.inputs.ports import shape_fits
from ortmatrix.inputs.recordings import is_recording, model_path, read_recording, run_inputs
from ortmatrix.inputs.sample_sources import SampleSource
from ortmatrix.records.case import Case, Port
from ortmatrix.records.errors import UsageError, first_few
from ortmatrix.records.recording import RecordedModel, RecordedRun
from ortmatrix.records.text import from_argument


def recorded_samples(samples: str, case: Case) -> SampleSource | None:
    """Return the model's samples, or None if `samples` names neither a recording nor one of its cases."""
    named = from_argument(samples)
    folder = named if is_recording(named) else named.resolve().parent.parent
    if not is_recording(folder):
        return None
    models = list({m.case: m for m in reversed(read_recording(folder).models) if _usable_runs(m)}.values())[
        ::-1
    ]
    if folder != named:
        models = [model for model in models if folder / model.case == named.resolve()]
        if not models:
            return None
    if not models:
        raise UsageError(f"The recording {named} holds no run. Record a program that runs its model.")
    model = models[0] if folder != named else _choose(folder, models, case)
    runs = _usable_runs(model)

    def user_values(index: int) -> list[UserValue]:
        run, origin = runs[index], f"run {runs[index].number} of {model.name}"
        values = run_inputs(folder, run)
        # A sequence or a map is read from its file once its port is known.
        files = {name: folder / run.folder / file for name, file in run.inputs.items() if file in run.kinds}
        renamed = len(values) == 1 and not values.keys() & {port.name for port in case.facts.inputs}
        return [UserValue("" if renamed else name, origin, value) for name, value in (values | files).items()]

    note = f"The samples are the {len(runs)} kept runs of {model.name} in the recording."
    return SampleSource(len(runs), lambda index: f"run {runs[index].number}", user_values, (note,))


def _usable_runs(model: RecordedModel) -> list[RecordedRun]:
    """List the runs that gave outputs. The inputs of the others may be the program's mistake."""
    return [run for run in model.kept if run.outputs is not None and not run.is_unusable]


def _choose(folder: Path, models: Sequence[RecordedModel], case: Case) -> RecordedModel:
    """Find the recorded model that is this one, or else the one whose runs fit its inputs best."""
    for model in models:
        if model.size == case.facts.size and filecmp.cmp(
            model_path(folder, model), case.model, shallow=False
        ):
            return model
    scores = [_fit(model, case.facts.inputs) for model in models]
    best = [model for model, score in zip(models, scores, strict=True) if score == max(scores) and score]
    if len(best) > 1:
        outputs = {port.name for port in case.facts.outputs}
        same = [m for m in best if {p.name for p in read_facts(model_path(folder, m)).outputs} == outputs]
        best = same or best
    if len(best) == 1:
        return best[0]
    choices = first_few([str(folder / model.case) for model in best or models], 6)
    if best:
        raise UsageError(f"Several recorded models fit {case.name}. Give --samples one of {choices}.")
    inputs = first_few([port.name for port in case.facts.inputs], 6)
    raise UsageError(
        f"No recorded run fits the inputs of {case.name} ({inputs}). The recording has {choices}. "
        "Record a program that runs this model."
    )


def _fit(model: RecordedModel, ports: Sequence[Port]) -> int:
    """Rate how the runs fit these inputs: 3 exactly, 2 with some to spare, 1 under another name, or 0."""
    required = [port for port in ports if not (port.has_default or port.optional)]
    by_name, scores = {port.name: port for port in ports}, []
    for run in _usable_runs(model):
        if len(required) == len(run.shapes) == 1 and required[0].name not in run.shapes:
            score, pairs = 1, [(required[0], dims) for dims in run.shapes.values()]
        elif all(port.name in run.shapes for port in required):
            score = 3 if run.shapes.keys() <= by_name.keys() else 2
            pairs = [(by_name[name], dims) for name, dims in run.shapes.items() if name in by_name]
        else:
            return 0
        fits = all(port.kind != "tensor" or shape_fits(port, tuple(dims)) for port, dims in pairs)
        scores.append(score * fits)
    return min(scores)
