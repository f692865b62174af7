"""Validate one model: convert it, run it beside its reference on every sample, and check its budgets."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from armconv.api import write_model
from armconv.errors import InputError, located
from armconv.graph import Array
from armconv.layers import bind
from armconv.model import Model, read_model
from armconv.parsers.detect import is_acnn
from armconv.runtime.emulation import EmulatedNetwork
from armconv.runtime.network import describe_ports, fitted_input
from armconv.validate.blame import blame_layers, blame_outputs
from armconv.validate.budgets import check_budgets
from armconv.validate.checking import Checker, source_tensors, source_type
from armconv.validate.job import Job
from armconv.validate.references import NoReferenceError, Reference, independent_reference, own_reference
from armconv.validate.results import Divergence, TensorCheck, Validation, outline, worst_by_name
from armconv.validate.samples import read_samples
from armconv.validate.stepping import Stepper, inputs_for, on_numpy
from armconv.validate.verdicts import doubts_of, problems_of


def validate(job: Job) -> Validation:
    """A failed check is a result. Whatever keeps the checks from being made raises `armconv.Error`."""
    start = perf_counter()
    with TemporaryDirectory(prefix="armconv-") as folder:
        job, source, shipped = _models(job, Path(folder))
        try:
            result = _Session(job, source, shipped, independent_reference(source)).validate()
        except NoReferenceError as reason:
            result = _Session(job, source, shipped, own_reference(source, str(reason))).validate()
    return replace(result, seconds=perf_counter() - start)


def _models(job: Job, folder: Path) -> tuple[Job, Model, Model]:
    """The source as parsed, and the network as read from its file, so that what is validated is what ships."""
    if job.network:
        with located(str(job.network)):
            if not is_acnn(Path(job.network)):
                raise InputError("the network to check must be an .acnn file")
        shipped = read_model(job.network)
        ports = describe_ports(shipped.graph, shipped.graph.inputs)
        shapes = {x.name: x.type.static_shape for x in ports if x.type.is_static}
        job = replace(job, input_shapes={**shapes, **job.input_shapes})
        source = job.parse()
        _require_same_ports(source, shipped)
        return job, source, shipped
    source = job.parse()
    if source.stored and not job.fp16:
        return job, source, source
    converted = job.parse()
    if job.optimize and not converted.stored:
        converted.optimize()
    if job.fp16:
        source.request.warnings.extend(converted.round_to_float16())
    return job, source, read_model(write_model(converted, folder / "network.acnn").output)


def _require_same_ports(source: Model, shipped: Model) -> None:
    for role in ("inputs", "outputs"):
        ours, theirs = (list(getattr(model.graph, role)) for model in (shipped, source))
        if ours != theirs:
            raise InputError(
                f"{shipped.request.path} has the {role} {ours}, but {source.request.path} has {theirs}; "
                "give the model and the --output-name options that it was converted with"
            )


class _Session:
    """Gathers the worst that any sample shows."""

    def __init__(self, job: Job, source: Model, shipped: Model, reference: Reference) -> None:
        self.job, self.source, self.shipped, self.reference = job, source, shipped, reference
        self.network = shipped.network(backend=job.backend, threads=job.threads)
        self.target = self.network
        if job.emulate:  # An emulated program cannot be stepped, so it gives only the outputs.
            self.target = EmulatedNetwork(shipped.deployed(), job.emulate, threads=job.threads)
        self.definition = on_numpy(shipped.graph)
        self.notes = list(source.request.warnings)
        self.outputs: list[TensorCheck] = []
        self.layers: list[TensorCheck] = []
        self.tensors: dict[str, None] = {}
        self.on_backend: set[str] = set()
        self.filled: set[str] = set()
        self.fallbacks: dict[str, None] = {}
        self.divergence: Divergence | None = None

    def validate(self) -> Validation:
        job, reference = self.job, self.reference
        samples, largest = self._check_samples()
        budgets = check_budgets(job, self.shipped, self.network, inputs_for(self.network, largest), self.fallbacks)
        problems = list(problems_of(self.divergence, self.outputs, budgets))
        if job.require_reference and reference.caveat:
            problems.append("an independent reference is required, and there is none")
        layers = {check.name: check for check in self.layers}
        return Validation(
            job.title,
            exit_code=int(bool(problems)),
            format=self.source.format,
            reference=reference.name,
            independent=not reference.caveat,
            caveat=reference.caveat,
            backend=f"{job.backend} on an emulated {job.emulate}" if job.emulate else job.backend,
            samples=samples,
            outputs=self.outputs,
            layers=[layers[name] for name in self.tensors if name in layers],
            tensors=len(self.tensors),
            tensors_on_backend=len(self.on_backend),
            divergence=self.divergence,
            budgets=budgets,
            fallbacks=list(self.fallbacks) if job.backend != "numpy" else [],
            problems=problems,
            doubts=list(doubts_of(self.outputs, self.layers, self.filled)),
            notes=list(dict.fromkeys(self.notes)),
            graph_before=outline(self.source.graph),
            graph_after=outline(self.shipped.graph),
        )

    def _check_samples(self) -> tuple[list[str], Mapping[str, Array]]:
        """Returns their names, and the largest one, which costs the most."""
        graph, names, largest = self.source.graph, [], dict[str, Array]()
        types = {x.name: x.type for x in describe_ports(graph, graph.inputs)}
        for sample, given in read_samples(self.job, types, self.notes):
            with located(sample):
                inputs = {name: fitted_input(name, given[name], type) for name, type in types.items()}
                self._check(sample, inputs)
            names.append(sample)
            largest = max(inputs, largest, key=lambda arrays: sum(x.size for x in arrays.values()))
        return names, largest

    def _check(self, sample: str, inputs: Mapping[str, Array]) -> None:
        got = self.target.run(inputs_for(self.network, inputs))
        self.filled.update(name for name, y in got.items() if np.isfinite(y).any())
        parsed = bind(self.source.graph, {name: x.shape for name, x in inputs.items()})
        wanted = source_tensors(parsed)
        self.tensors.update(dict.fromkeys(wanted))
        types = {name: source_type(name, y) for name, y in wanted.items() if self.job.layers or name in parsed.outputs}
        checker = Checker(self.job, parsed, inputs, self.reference.run(inputs, types))
        stepper = Stepper(self.network, inputs)
        self.fallbacks.update(dict.fromkeys(self.network.fallbacks))
        layers = self._check_layers(checker, stepper) if self.job.layers else []
        layers_agree = not any(check.problem for check in layers)
        outputs = checker.outputs(got, stepper.graph, layers_agree=self.job.layers and layers_agree)
        if self.divergence is None and not layers_agree:
            self.divergence = blame_layers(checker, self.network, layers, sample)
        elif self.divergence is None and any(check.problem for check in outputs):
            self.divergence = blame_outputs(checker, self.network, outputs, sample)
        self.layers = worst_by_name([*self.layers, *layers])
        self.outputs = worst_by_name([*self.outputs, *outputs])

    def _check_layers(self, checker: Checker, stepper: Stepper) -> list[TensorCheck]:
        """On the backend, and on NumPy too, which shows the tensors that the backend never stores."""
        checks = checker.layers(stepper)
        self.on_backend.update(check.name for check in checks)
        if stepper.recompiled:
            self.notes.append("another version made the file's program, so only its outputs are compared as they are")
        if self.job.backend != "numpy":
            checks += checker.layers(Stepper(self.definition, checker.inputs))
        return worst_by_name(checks)
