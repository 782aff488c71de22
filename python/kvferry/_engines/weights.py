"""Names a model's or an adapter's weights by their content."""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})$")
_SAMPLE_BYTES = 512
_SAMPLES_PER_TENSOR = 8
_SAMPLES_PER_FILE = 512  # A file of more tensors gets one of each: a sample may cost a seek.
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_READERS = 16
# What turns an input into the model's own: the rest of a folder does not reach the cache.
_SETTINGS = ("adapter_config.json", "*processor_config.json")

_Tensor = tuple[str, int, int]  # Its name and form, and where its bytes begin and end.


class Unidentified(ValueError):
    """The content of some weights cannot be read."""


def _safetensors(path: Path) -> Iterator[_Tensor]:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, _MAX_HEADER_BYTES)))
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        begin, end = tensor["data_offsets"]
        yield f"{name} {tensor['dtype']} {tensor['shape']}", 8 + size + begin, 8 + size + end


def _torch_archive(path: Path) -> Iterator[_Tensor]:
    """torch.save stores each tensor as a member, uncompressed, after a short header."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        for member in archive.infolist():
            name = member.filename.partition("/")[2]
            if name.startswith("data"):
                lengths = os.pread(file.fileno(), 4, member.header_offset + 26)
                header = 30 + sum(int.from_bytes(lengths[at : at + 2], "little") for at in (0, 2))
                begin = member.header_offset + header
                yield f"{path.name} {name}", begin, begin + member.compress_size


_FORMATS: dict[tuple[str, ...], Callable[[Path], Iterator[_Tensor]]] = {  # As engines prefer them.
    (".safetensors",): _safetensors,
    (".bin", ".pt", ".pth"): _torch_archive,
}
_TRAINERS_OWN = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state.*)\.\w+")


def _sample(path: Path, tensors: list[_Tensor]) -> list[bytes]:
    most = min(max(1, _SAMPLES_PER_FILE // max(1, len(tensors))), _SAMPLES_PER_TENSOR)
    digests = []
    with path.open("rb", buffering=0) as file:
        for name, begin, end in tensors:
            digest = hashlib.sha256(name.encode())
            # The middle of each equal part, as the ends of a tensor may be padding.
            part = max(_SAMPLE_BYTES, -(-(end - begin) // most))
            for start in range(begin, end, part):
                at = start + max(0, min(part, end - start) - _SAMPLE_BYTES) // 2
                digest.update(os.pread(file.fileno(), min(_SAMPLE_BYTES, end - at), at))
            digests.append(digest.digest())
    return digests


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = set(path.iterdir())
    for index in path.glob("*.index.json"):  # It may point into folders.
        files |= {path / name for name in {*json.loads(index.read_bytes())["weight_map"].values()}}
    return [file for file in files if file.is_file() and not _TRAINERS_OWN.fullmatch(file.name)]


def _digests(path: Path) -> list[bytes]:
    files = _files(path)
    for suffixes, tensors_of in _FORMATS.items():
        if found := [file for file in files if file.suffix in suffixes]:
            tensors = [list(tensors_of(file)) for file in found]
            with ThreadPoolExecutor(_READERS) as readers:
                digests = [each for some in readers.map(_sample, found, tensors) for each in some]
            for file in (file for pattern in _SETTINGS for file in path.glob(pattern)):
                settings = json.dumps(json.loads(file.read_bytes()), sort_keys=True)
                digests.append(hashlib.sha256(settings.encode()).digest())
            return digests
    raise ValueError("it has no safetensors or PyTorch file")


def fingerprint(path: Path) -> str:
    """A digest of every tensor's name, form and some of its bytes, in a file or a folder."""
    try:
        return hashlib.sha256(b"".join(sorted(_digests(path)))).hexdigest()[:32]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise Unidentified(f"kvferry cannot read the tensors of {str(path)!r}: {error}") from None


def name_of(name: str, commit: str | None) -> str:
    """Names the weights in a folder, or in a repository of the Hub, or raises Unidentified."""
    path = Path(name)
    if path.exists():
        # Offline, an engine puts the cache's folder in place of the name.
        if snapshot := _SNAPSHOT.search(str(path.resolve())):
            return f"{snapshot[1].replace('--', '/')}@{snapshot[2]}"
        return f"local@{fingerprint(path)}"
    if not commit or "://" in name:
        raise Unidentified(f"kvferry cannot tell which weights {name!r} holds")
    return f"{name}@{commit}"
