"""Chooses the UCX that kvferry runs on. docs/install.md has the rules.

A wheel's binaries ask the dynamic linker for libucp.kvferry.so, and there are two of
those. The one on their search path is the bundled UCX. The other, in SYSTEM_ADAPTER's
folder, is empty and only depends on libucp.so.0, so loading it first gives them the
system's UCX. A build from source has neither, and asks for libucp.so.0 itself.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
SYSTEM_ADAPTER = HERE / "system" / "libucp.kvferry.so"
LEAST_VERSION = HERE / "ucx-version.txt"

_HOOK_MODE = "UCX_MEM_MMAP_HOOK_MODE"


class UnusableError(ImportError):
    """The UCX that was asked for cannot be used."""


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def _home(library: ctypes.CDLL) -> Path | None:
    """The real path of the libucs that `library` sees, if it sees one."""
    if not hasattr(library, "ucs_status_string"):
        return None
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(library.ucs_status_string, ctypes.byref(info))
    return Path(os.fsdecode(info.file)).resolve()


def _loaded() -> Path | None:
    """The libucs.so.0 that the process has already."""
    try:
        return _home(ctypes.CDLL("libucs.so.0", mode=os.RTLD_NOLOAD))
    except OSError:
        return None


def _open(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise UnusableError(
            f"cannot load UCX: {error}. Install it, or set KVFERRY_UCX to its folder"
        ) from None


def _open_folder(setting: str) -> ctypes.CDLL:
    prefix = Path(setting).expanduser()
    for folder in prefix, prefix / "lib", prefix / "lib64":
        if (folder / "libucp.so.0").exists():
            break
    else:
        raise UnusableError(
            f"KVFERRY_UCX is {setting!r}, but it must be auto, system, bundled, "
            "or a folder with libucp.so.0 or lib/libucp.so.0"
        )
    if (loaded := _loaded()) and loaded != (folder / "libucs.so.0").resolve():
        raise UnusableError(
            f"KVFERRY_UCX names {folder}, but this process has already loaded {loaded}. "
            "Unset it to share that UCX, or import kvferry first"
        )
    # Each by its path, or the dynamic linker might complete the set with the system's.
    # libucm calls into libucs, so it loads alone only if lazily, which CDLL cannot do.
    folder = folder.absolute()
    ctypes.CDLL(None).dlopen(bytes(folder / "libucm.so.0"), os.RTLD_LAZY)
    for name in "libucs.so.0", "libuct.so.0":
        _open(str(folder / name))
    return _open(str(folder / "libucp.so.0"))


def _check_version(library: ctypes.CDLL) -> None:
    """Refuses a UCX that is older than the one that the wheel was compiled against."""
    if not LEAST_VERSION.exists():
        return
    numbers = [ctypes.c_uint() for _ in range(3)]
    library.ucp_get_version(*map(ctypes.byref, numbers))
    found = [number.value for number in numbers[:2]]
    least = [int(number) for number in LEAST_VERSION.read_text().split(".")[:2]]
    if found < least:
        raise UnusableError(
            f"{_home(library) or 'libucp.so.0'} is UCX {found[0]}.{found[1]}, and kvferry needs "
            f"{least[0]}.{least[1]} or later. Upgrade it, or set KVFERRY_UCX to a newer one"
        )


def _open_wanted() -> ctypes.CDLL | None:
    setting = os.environ.get("KVFERRY_UCX", "").strip() or "auto"
    word = setting.lower()
    if word in ("auto", "system") and not SYSTEM_ADAPTER.exists():
        return None
    if word == "auto" and not _loaded():
        return None
    if word == "bundled":
        if not SYSTEM_ADAPTER.exists():
            raise UnusableError(
                "KVFERRY_UCX is bundled, but only a wheel has a UCX of its own, "
                "and this kvferry was built from source. Unset KVFERRY_UCX"
            )
        return None
    try:
        library = _open("libucp.so.0") if word in ("auto", "system") else _open_folder(setting)
        _check_version(library)
    except UnusableError:
        if word == "auto":
            return None
        raise
    return library


def choose() -> Path | None:
    """Loads the UCX that KVFERRY_UCX asks for, and returns its folder.

    None stands for the one that kvferry's binaries find by themselves.
    """
    library = _open_wanted()
    chosen = _home(library) if library else None
    # The dynamic linker would bind some or all of the chosen UCX's calls to a global one.
    imposed = _home(ctypes.CDLL(None))
    if imposed and imposed != chosen and (chosen or SYSTEM_ADAPTER.exists()):
        raise UnusableError(
            f"this process has loaded {imposed} globally, so kvferry cannot use "
            f"{chosen or 'its bundled UCX'}. Import kvferry first, or set KVFERRY_UCX=system"
        )
    return chosen.parent if chosen else None


@contextlib.contextmanager
def _without_hooks(wanted: bool) -> Iterator[None]:
    """Keeps a UCX that is loaded meanwhile from patching mmap and munmap."""
    if not wanted or _HOOK_MODE in os.environ:
        yield
        return
    os.environ[_HOOK_MODE] = "none"
    try:
        yield
    finally:
        del os.environ[_HOOK_MODE]


@contextlib.contextmanager
def chosen(mapped: bytes) -> Iterator[None]:
    """Binds the module that is imported inside to the chosen UCX, given /proc/self/maps."""
    # Each copy of UCX patches munmap when it is loaded, over any earlier patch. The earlier
    # copy, such as NIXL's, would then keep registrations of memory that is gone.
    second = b"/libucm" in mapped
    with _without_hooks(second):
        folder = choose()
    wheel = SYSTEM_ADAPTER.exists()
    if folder and wheel:
        _open(str(SYSTEM_ADAPTER))
    # The bundled copy keeps no cache of registrations, so it never needs the patches.
    with _without_hooks(second or wheel):
        yield
