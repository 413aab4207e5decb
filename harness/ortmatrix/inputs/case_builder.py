"""Apply one set of options to many models.

An option that names an input, output or dimension applies to the models that have that name. One that applies
to no model is probably a typo, so the builder records what was used, and `check_used` reports the rest.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ortmatrix.graph.facts import read_facts
from ortmatrix.graph.model_file import is_ort_format, load_model
from ortmatrix.inputs.data_sets import CaseData
from ortmatrix.inputs.expected_outputs import as_output, output_for
from ortmatrix.inputs.generate import InputMaker
from ortmatrix.inputs.given import GivenInput, check_shared_dims, port_for, read_user_values
from ortmatrix.inputs.loops import fed_inputs, with_loop
from ortmatrix.inputs.options import InputOptions, split_file
from ortmatrix.inputs.ports import named_port
from ortmatrix.inputs.python_samples import PythonSamples
from ortmatrix.inputs.resize import with_stored_resizer
from ortmatrix.inputs.sample_sources import SampleSource, open_samples
from ortmatrix.inputs.source_model import SourceModel
from ortmatrix.inputs.user_metrics import load_metrics
from ortmatrix.inputs.user_python import UserPython
from ortmatrix.inputs.uses import InputUse, input_uses
from ortmatrix.records.case import Case, Loop, ModelFacts, Port
from ortmatrix.records.errors import UsageError, first_few, unknown
from ortmatrix.records.user_metric import UserMetric
from ortmatrix.records.values import Value, Values

Setting = TypeVar("Setting")
NO_OPTIONS = InputOptions()


class CaseBuilder:
    """Builds the cases of any number of models from the same options, reading the user's files only once."""

    def __init__(self, options: InputOptions, python: UserPython | None = None) -> None:
        """Builders that share `python` share one process, and load each of the user's files only once."""
        self.options = options
        self._python = python or UserPython(options.python)
        layers = ((options.files, options.values), *options.fallbacks)
        self._layers = [read_user_values(files, values) for files, values in layers]  # highest priority first
        self.user_values = [user_value for layer in self._layers for user_value in layer]
        self.used: set[tuple[str, str]] = set()  # the kind and name of each option that applied to a model
        # The names that the models have, by kind and in order, to suggest when an option matches none.
        self.names: dict[str, dict[str, None]] = {"input": {}, "dimension": {}, "output": {}}

    @property
    def was_applied(self) -> bool:
        return any(self.names.values())

    @functools.cached_property
    def _samples(self) -> SampleSource | None:
        return None if self.options.samples is None else open_samples(self.options.samples)

    @functools.cached_property
    def _source(self) -> SourceModel | None:
        expected, samples = self.options.expected, self.options.samples
        from_python = samples if isinstance(samples, PythonSamples) else None
        return None if expected is None else SourceModel(expected, from_python, self._python)

    @functools.cached_property
    def metrics(self) -> dict[str, UserMetric]:
        """The user's own metrics, by name."""
        return load_metrics(self.options.metrics, self._python)

    def model_case(self, model: Path, name: str, facts: ModelFacts | None = None) -> Case:
        """Build the case for a model file. Its `arguments` hold only the options that applied to it."""
        return self._with_data(Case(name, model, facts or read_facts(model), ()))

    def folder_case(self, case: Case) -> Case:
        """Apply the options to a case folder. It keeps its stored inputs, unless samples replace them."""
        if self.options.replaces_data:
            return self._with_data(case)
        return self.with_tolerances(with_stored_resizer(case))

    def _recorded_samples(self, case: Case) -> SampleSource | None:
        if not (isinstance(self.options.samples, str) and self.options.samples):
            return None
        from ortmatrix.inputs.recorded_samples import recorded_samples  # imported late, to start sooner

        return recorded_samples(self.options.samples, case)

    def _with_data(self, case: Case) -> Case:
        model, facts = case.model, case.facts
        dims = [dim for port in facts.inputs for dim in port.shape or () if isinstance(dim, str)]
        own = replace(
            self.options,
            dims=self._applicable("dimension", self.options.dims, dims),
            shapes=self._applicable("input", self.options.shapes, [port.name for port in facts.inputs]),
            ranges=self._applicable("input", self.options.ranges, [port.name for port in facts.inputs]),
        )
        uses = defaultdict(InputUse) if is_ort_format(model) else input_uses(load_model(model))
        maker = InputMaker(model, facts, uses, {}, own)
        given, outputs, files = self._match_user_values(maker)
        check_shared_dims(facts.inputs, given, own.dims)
        samples = self._recorded_samples(case) or self._samples
        if not (facts.outputs or given or case.data_sets or samples):
            raise UsageError(
                f"No native runtime could load {model} to list its inputs. Give all of them with --inputs."
            )
        case = CaseData(replace(maker, given=given), outputs, samples, self._source).fill(case)
        return self.with_tolerances(case, replace(own, files=files))

    def with_tolerances(self, case: Case, applied: InputOptions | None = None) -> Case:
        """Apply the options that suit any case: tolerances, --strict and the loop.

        `applied` holds the options that were applied before, which go into the case's `arguments` too.
        """
        stored = (
            (case.data_sets[0].outputs or {}) if case.facts.outputs or case.data_sets[0].outputs else None
        )
        # The outputs of a .ort file may be unknown, and then every name is accepted.
        names = (
            self.options.output_tolerances
            if stored is None
            else [*stored, *(p.name for p in case.facts.outputs)]
        )
        outputs = self._applicable("output", self.options.output_tolerances, list(names))
        case, feed = self._with_loop(case)
        # With no option to apply, the case is returned itself. That keeps a suite's stored digest valid.
        if applied is None and self.options == NO_OPTIONS:
            return case
        applied = replace(
            applied or NO_OPTIONS,
            steps=self.options.steps if case.loop else None,
            feed=feed,
            tolerance=self.options.tolerance,
            output_tolerances=outputs,
            strict=self.options.strict,
            class_axis=self.options.class_axis,
            metrics=self.options.metrics,
            python=self.options.python,
        )
        return replace(
            case,
            tolerance=self.options.tolerance.over(case.tolerance),
            output_tolerances={**case.output_tolerances, **outputs},
            strict=case.strict if self.options.strict is None else self.options.strict,
            embed_samples=bool(self.options.embed_samples),
            arguments=tuple(applied.as_flags()),
        )

    def _with_loop(self, case: Case) -> tuple[Case, dict[str, str]]:
        """Plan the case's loop. Also returns the entries of --feed that applied to it."""
        feed, fed = {}, {}
        for output, into in self.options.feed.items():
            if found := fed_inputs(case.facts, output, into):
                feed[output] = into
                fed.update(found)
        self.used.update(("feed", output) for output in feed)
        self.names["output"].update(dict.fromkeys(port.name for port in case.facts.outputs))
        case = with_loop(case, self.options.steps, fed, sampled=self.options.samples is not None)
        if case.loop and case.loop.asked:
            self.used.add(("loop", ""))
            case = self._with_source_steps(case, case.loop)
        return case, feed

    def _with_source_steps(self, case: Case, loop: Loop) -> Case:
        """Have the source model give the expected outputs of every step, and not only of the first."""
        if (source := self._source) and source.is_callable:
            step = functools.partial(source.step, case.facts)
            return replace(case, loop=replace(loop, source=step))
        if case.from_source and loop.steps > (len(case.data_sets) if loop.chunked else 1):
            note = (
                "Saved outputs cover no later step, so the reference gave those. Give --expected a function."
            )
            return replace(case, notes=(*case.notes, note))
        return case

    def _applicable(self, kind: str, settings: Mapping[str, Setting], names: list[str]) -> dict[str, Setting]:
        """Return the settings for names that this model has, keyed by the model's exact names."""
        self.names[kind].update(dict.fromkeys(names))
        ports = [Port(name) for name in dict.fromkeys(names)]
        found = {key: port.name for key in settings if (port := named_port(key, ports))}
        self.used.update((kind, key) for key in found)
        return {name: settings[key] for key, name in found.items()}

    def _match_user_values(self, maker: InputMaker) -> tuple[dict[str, GivenInput], Values, tuple[str, ...]]:
        """Match the user's values to this model.

        Returns its inputs, its expected outputs and the files used.
        """
        given, outputs, files = dict[str, GivenInput](), dict[str, Value](), dict[str, None]()
        for layer in self._layers:
            origins: dict[str, str] = {}
            for user_value in layer:
                port = port_for(user_value, maker.facts.inputs)
                if not (matched := port or output_for(user_value, maker.facts)):
                    continue
                self.used.add(("input", user_value.label))
                if matched.name in origins:
                    raise UsageError(
                        f"{matched.name!r} is given twice, by {origins[matched.name]} and by "
                        f"{user_value.origin}. Keep one, or put both in a folder for --samples."
                    )
                origins[matched.name] = user_value.origin
                if matched.name not in given and matched.name not in outputs:
                    files[user_value.spec] = None
                    if port:
                        given[port.name] = maker.convert(user_value, port)
                    else:
                        outputs[matched.name] = as_output(user_value.content, matched, user_value.origin)
        return given, outputs, tuple(filter(None, files))


def check_flags(flags: InputOptions, builders: Sequence[CaseBuilder]) -> None:
    """Raise UsageError for a flag or keyword that had no effect. It is stricter than `check_used`."""
    check_used(flags, builders)
    if flags.python and not any(builder.options.names_code for builder in builders):
        raise UsageError("--python has nothing to run. It is for --expected and --metric as FILE.py:NAME.")
    if flags.seed is not None and not any(builder.names["input"] for builder in builders):
        raise UsageError("--seed applies to nothing: every case here has stored inputs.")


def check_used(options: InputOptions, builders: Sequence[CaseBuilder]) -> None:
    """Raise UsageError for the first of these options that applied to no model."""
    used = {entry for builder in builders for entry in builder.used}
    _check_loop(options, builders, used)
    files = {str(split_file(file)[1]) for file in options.files}
    user_values = [
        item
        for builder in builders[:1]
        for item in builder.user_values
        if item.origin in files or item.name in options.values
    ]
    wanted = [
        ("input", name)
        for name in (*options.shapes, *options.ranges, *(user_value.label for user_value in user_values))
    ]
    wanted += [("dimension", name) for name in options.dims] + [
        ("output", name) for name in options.output_tolerances
    ]
    for kind, name in wanted:
        if (kind, name) in used:
            continue
        choices = dict.fromkeys(choice for builder in builders for choice in builder.names[kind])
        if kind != "output" and not any(builder.names["input"] for builder in builders):
            raise UsageError(
                f"The option for {name!r} applies to nothing: every case here has stored inputs. "
                "Name a model file to have its inputs generated."
            )
        if name in files:
            raise UsageError(
                f"Cannot tell which input {name} is for. Write --inputs NAME={name}, "
                f"with one of: {', '.join(choices)}."
            )
        raise unknown(kind, name, choices)


def _check_loop(options: InputOptions, builders: Sequence[CaseBuilder], used: set[tuple[str, str]]) -> None:
    outputs = list(dict.fromkeys(name for builder in builders for name in builder.names["output"]))
    some = f"The outputs are: {first_few(outputs, 12)}."
    for output, into in options.feed.items():
        if ("feed", output) not in used:
            raise UsageError(f"--feed {output}={into} matches no pair of an output and an input. {some}")
    if (options.steps or 1) > 1 and ("loop", "") not in used:
        raise UsageError(f"--steps found no state to feed back. Name it with --feed OUTPUT=INPUT. {some}")
