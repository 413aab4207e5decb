"""Inputs that the user gives: `.npz`, `.npy`, `.pb`, JSON or a picture. Nothing is ever unpickled."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ortmatrix._cases.fit import check_fit, declared, shape_fits
from ortmatrix._cases.options import split_file
from ortmatrix._cases.value_files import read_named_value
from ortmatrix._inputs.literals import from_literal
from ortmatrix._records.errors import UsageError
from ortmatrix._records.facts import Port
from ortmatrix._records.files import read_text
from ortmatrix._records.values import Tensor, Value, describe, dtype_name
from ortmatrix._records.wire import numpy_dtype

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff")
MOST_UNPACKED_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Given:
    value: Value
    how: str


@dataclass(frozen=True)
class Offer:
    """One value from the user, not yet matched to a model's input."""

    name: str  # empty when the user named none
    origin: str
    content: Any  # an array, what JSON holds, or the Path of a file that is read once its port is known

    @property
    def label(self) -> str:
        return self.name or self.origin


def read_offers(files: Sequence[str], values: Mapping[str, Any]) -> list[Offer]:
    offers = [Offer(name, "the given values", content) for name, content in values.items()]
    for name, path in map(split_file, files):
        suffix = path.suffix.lower()
        if not path.is_file():
            raise UsageError(f"The inputs file {path} does not exist. Check the path.")
        if suffix not in (".npz", ".npy", ".pb", ".json", *PICTURES):
            raise UsageError(f"{path} is not a kind of inputs file. Use .npz, .npy, .pb, .json or a picture.")
        content = _json(path) if suffix == ".json" else _arrays(path) if suffix.startswith(".np") else path
        if isinstance(content, dict) and not (name and suffix == ".json"):
            if not content or (name and len(content) > 1):
                raise UsageError(
                    f"{path} holds {len(content)} inputs. Give it {'without a name' if name else 'some'}."
                )
            offers += [
                Offer(name or ("" if key == "arr_0" else key), str(path), v) for key, v in content.items()
            ]
        else:
            offers.append(Offer(name, str(path), content))
    return offers


def port_for(offer: Offer, ports: Sequence[Port]) -> Port | None:
    """By its name, then by the file's name, and then as the one input that it can be."""
    if offer.name:
        return named_port(offer.name, ports) if ports else Port(offer.name)
    path, required = Path(offer.origin), [port for port in ports if not port.has_default]
    inner = read_named_value(path, Port(""))[0] if path.suffix.lower() == ".pb" and len(required) != 1 else ""
    if not ports:
        return Port(inner or path.stem)
    if found := named_port(inner, ports) or named_port(path.stem, ports):
        return found
    if path.suffix.lower() in PICTURES:
        required = [port for port in required if len(port.shape or ()) == 4] or required
    elif isinstance(array := offer.content, np.ndarray) and len(required) > 1:
        required = [p for p in required if p.dtype == dtype_name(array.dtype) and shape_fits(p, array.shape)]
    return required[0] if len(required) == 1 else None


def named_port(name: str, ports: Sequence[Port]) -> Port | None:
    alike = [port for port in ports if port.name.lower() == name.strip().lower()]
    return next((port for port in alike if port.name == name), alike[0] if len(alike) == 1 else None)


def take(
    offer: Offer, port: Port, ends: tuple[float, float] | None, shape: Sequence[int | None] | None
) -> Given:
    """`ends` and `shape` say how a picture is to be scaled."""
    content, how = offer.content, f"from {Path(offer.origin).name}"
    if isinstance(content, Path) and content.suffix.lower() in PICTURES:
        from ortmatrix._inputs.pictures import read_picture

        value: Value
        value, scaled = read_picture(content, port, ends, shape)
        how += f", {scaled}"
    elif isinstance(content, Path):
        value = read_named_value(content, port)[1]
    elif isinstance(content, np.ndarray | np.generic):
        value = _native(np.asarray(content), port, offer.origin)
    else:
        value = from_literal(content, port, offer.origin)
    check_fit(port, value, offer.origin)
    return Given(value, how)


def check_shared_dims(ports: Sequence[Port], given: Mapping[str, Given], dims: Mapping[str, int]) -> None:
    """Exporters reuse a name for sizes that may differ, so only a clash with --dim is refused."""
    for port in ports:
        if port.name in given and isinstance(value := given[port.name].value, np.ndarray):
            for dim, size in zip(port.shape or (), value.shape, strict=False):
                if isinstance(dim, str) and dims.get(dim, size) != size:
                    raise UsageError(
                        f"{port.name!r} is given as {describe(value)} for {declared(port)}, but {dim} "
                        f"is set to {dims[dim]}. Drop that --dim."
                    )


def _native(array: Tensor, port: Port, origin: str) -> Tensor:
    if array.dtype.kind in "US":
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(
            object
        )
    if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
        raise UsageError(f"{origin}: input {port.name!r} holds Python objects. Give numbers or strings.")
    # numpy saves bfloat16 and the 8-bit floats as bare bytes.
    if (
        array.dtype.name.startswith("void")
        and port.dtype
        and numpy_dtype(port.dtype).itemsize == array.itemsize
    ):
        return array.view(numpy_dtype(port.dtype))
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array


def _arrays(path: Path) -> Tensor | dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            if sum(member.file_size for member in loaded.zip.infolist()) > MOST_UNPACKED_BYTES:
                raise UsageError(
                    f"{path} unpacks to over {MOST_UNPACKED_BYTES // 2**30} GB. Give smaller inputs."
                )
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        why = "it holds pickled objects, which are never loaded" if "pickle" in str(error) else error
        raise UsageError(
            f"Cannot read {path}: {why}. Save plain arrays with numpy.save or numpy.savez."
        ) from None


def _json(path: Path) -> Any:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise UsageError(f"{path} gives one key twice. Keep one.")
        return dict(pairs)

    try:
        return json.loads(read_text(path), object_pairs_hook=no_repeats)
    except ValueError as error:
        raise UsageError(f'{path} is not valid JSON: {error}. Write it like {{"input": [[1, 2]]}}.') from None
    except RecursionError:
        raise UsageError(f"{path} is nested hundreds of levels deep; a tensor has at most 64.") from None
