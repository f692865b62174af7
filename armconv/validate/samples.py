"""The inputs that a model is validated on: files, folders of samples, or seeded random data."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from armconv.data import ImageOptions, TensorFiles, random_inputs
from armconv.data.reader import reading
from armconv.errors import InputError
from armconv.graph import UNKNOWN, Array, TensorType
from armconv.validate.job import Job

_LITTER = ("thumbs.db", "desktop.ini")


def read_samples(job: Job, types: Mapping[str, TensorType], notes: list[str]) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each sample with its name. Several folders are read side by side, and a plain file joins every sample."""
    if not job.inputs:
        fixed = {name: _one_item(type) for name, type in types.items()}
        for seed in range(job.seed, job.seed + job.samples):
            yield f"random data (seed {seed})", random_inputs(fixed, seed)
        return
    columns = [_expanded(spec, types) for spec in job.inputs]
    counts = {len(column) for column in columns}
    if len(counts - {1}) > 1:
        raise InputError(f"the folders of samples must hold equally many, not {' and '.join(map(str, sorted(counts)))}")
    reader = TensorFiles(types, images=ImageOptions(tuple(job.mean), tuple(job.std), job.bgr), notes=notes)
    for index in range(max(counts)):
        specs = [column[index % len(column)] for column in columns]
        yield ", ".join(specs), reader.read(specs)


def _one_item(type: TensorType) -> TensorType:
    """An open batch size becomes 1. No other size can be guessed."""
    return type.with_shape((1, *type.dims[1:])) if type.dims and type.dims[0] is UNKNOWN else type


def _expanded(spec: str, types: Mapping[str, TensorType]) -> list[str]:
    prefix = max((f"{name}=" for name in types if spec.startswith(f"{name}=")), key=len, default="")
    folder = Path(spec.removeprefix(prefix))
    with reading(folder):
        if not folder.is_dir() or any(folder.glob("input_*.pb")):
            return [spec]
        if not (entries := _entries(folder)):
            raise InputError("the folder holds no samples")
    return [f"{prefix}{path}" for path in sorted(entries)]


def sample_files(folder: Path) -> list[Path]:
    """The files that are read if this is a folder of samples."""
    if data_sets := [*folder.glob("*put_*.pb"), *folder.glob("test_data_set_*/*put_*.pb")]:
        return data_sets
    return _entries(folder)


def _entries(folder: Path) -> list[Path]:
    return [*folder.glob("test_data_set_*")] or [
        path for path in folder.glob("*") if not path.name.startswith(".") and path.name.lower() not in _LITTER
    ]
