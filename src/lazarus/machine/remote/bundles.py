"""What is sent to a far side that lacks it: Lazarus's code, its packages, and if need be a Python.

The far side may have no network, so everything is packed at home. Each bundle has a version in its name
there, and is sent once.
"""

import functools
import hashlib
import io
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta, Struct

from lazarus.data.errors import UsageError

if TYPE_CHECKING:
    from tarfile import TarInfo

    from packaging.requirements import Requirement

_ONLY_AT_HOME = {
    *("agent-client-protocol", "cryptography", "genai-prices", "httpcore2", "httpx2", "joserfc", "mcp"),
    *("markdown-it-py", "pyperclip", "rich", "shtab", "tomlkit"),
}
_LARGEST_PYTHON = 400 << 20

_Version = Annotated[str, Meta(pattern=r"\A(\d{1,2}(\.\d{1,2}){1,2})?\Z")]
_Word = Annotated[str, Meta(pattern=r"\A\w[\w-]{0,60}\Z")]


class FarPython(Struct, frozen=True):
    """What `relay.describe_python` says. It goes into pip's arguments, so its form is checked."""

    version: Annotated[str, Meta(pattern=r"\A3\.\d\d\Z")]
    build: _Word
    processor: _Word
    glibc: _Version
    macos: _Version


@functools.cache
def versions() -> dict[str, str]:
    code = hashlib.sha256()
    for name, path in _own_files():
        code.update(b"%s\0%s\0" % (name.encode(), path.read_bytes()))
    packages = hashlib.sha256(" ".join(metadata.requires("lazarus") or ()).encode())
    return {"code": code.hexdigest()[:16], "packages": packages.hexdigest()[:16]}


def code() -> bytes:
    return _zipped(_own_files())


def packages(far: FarPython) -> bytes:
    """A copy of our own if they will run there. Otherwise pip fetches them for that platform."""
    from lazarus.machine.interpreter import pythons

    needs = [
        need for need in _requirements(metadata.distribution("lazarus")) if need.name not in _ONLY_AT_HOME
    ]
    ours = _with_dependencies(needs)
    if _runs_our_packages(far) and all("conda" not in (each.read_text("INSTALLER") or "") for each in ours):
        files = ((str(file), Path(file.locate())) for each in ours for file in each.files or ())
        return _zipped((name, path) for name, path in files if _is_needed(name, path))
    options = [
        "install",
        "--python-version",
        far.version,
        "--no-compile",
        *(f"--platform={p}" for p in _platforms(far)),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        # Pip reads markers for the Python that runs it, so it would leave out what only an older one needs.
        wanted = [*(f"{need.name}{need.specifier}" for need in needs), "typing-extensions"]
        if problem := pythons.install(wanted, Path(scratch), options, os.environ):
            raise UsageError(
                f"Cannot fetch Lazarus's packages for Python {far.version} on {far.processor}: {problem}."
                " This needs the network here, once for each kind of computer."
            )
        return _zipped(_files_in(Path(scratch)))


def python(system: str) -> bytes | None:
    """Our own Python as a tar archive, if it may run on `system`, which is what `uname -sm` prints there.

    A Python that is part of the operating system cannot be moved. Those of uv and conda can.
    """
    import tarfile

    prefix, library = Path(sys.base_prefix), Path(sysconfig.get_path("stdlib"))
    if system != f"{os.uname().sysname} {os.uname().machine}" or prefix == Path("/usr"):
        return None
    left_out = ("site-packages/", "test/", "idlelib/", "ensurepip/", "config-")
    files = [path for name, path in _files_in(library) if not name.startswith(left_out)]
    files += [*prefix.glob("lib/*.so*"), *prefix.glob("lib/*.dylib")]
    if sum(path.lstat().st_size for path in files) > _LARGEST_PYTHON:
        return None
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.add(os.path.realpath(sys.executable), "bin/python3", filter=_owned_by_reader)
        for path in files:
            archive.add(path, str(path.relative_to(prefix)), filter=_owned_by_reader)
    return data.getvalue()


def _owned_by_reader(entry: "TarInfo") -> "TarInfo":
    """Run by root, `tar` would give the files to our user's number, which a container may not have."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def _runs_our_packages(far: FarPython) -> bool:
    from packaging.version import Version

    from lazarus.machine.remote.relay import describe_python

    here = msgspec.convert(describe_python(), FarPython)
    systems = [Version(each.glibc or each.macos or "0") for each in (here, far)]
    return (here.build, here.processor) == (far.build, far.processor) and systems[0] <= systems[1]


def _platforms(far: FarPython) -> list[str]:
    """The tags of the wheels that run there. Pip adds the older versions of macOS by itself."""
    if far.macos:
        return ["macosx_{}_{}_{}".format(*far.macos.split(".")[:2], far.processor)]
    if not far.glibc:
        return [f"musllinux_1_{minor}_{far.processor}" for minor in (2, 1)]
    minors = range(int(far.glibc.split(".")[1]), 16, -1)
    return [*(f"manylinux_2_{minor}_{far.processor}" for minor in minors), f"manylinux2014_{far.processor}"]


def _requirements(package: metadata.Distribution) -> list["Requirement"]:
    from packaging.requirements import Requirement

    needs = map(Requirement, package.requires or ())
    return [need for need in needs if need.marker is None or need.marker.evaluate({"extra": ""})]


def _with_dependencies(needs: list["Requirement"]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    names = [need.name for need in needs]
    while names:
        if (package := metadata.distribution(names.pop())).name not in found:
            found[package.name] = package
            names += [need.name for need in _requirements(package)]
    return list(found.values())


def _own_files() -> Iterator[tuple[str, Path]]:
    return ((f"lazarus/{name}", path) for name, path in _files_in(Path(__file__).parents[2]))


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__", "site-packages"})
        files = (Path(place, name) for name in sorted(names))
        yield from ((str(path.relative_to(folder)), path) for path in files if path.is_file())


def _is_needed(name: str, path: Path) -> bool:
    """Type stubs, which only an editor reads, are most of the files of IPython's dependencies."""
    return not name.startswith("..") and not name.endswith((".pyc", ".pyi")) and path.is_file()


def _zipped(files: Iterable[tuple[str, Path]]) -> bytes:
    import zipfile

    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in files:
            archive.writestr(name, path.read_bytes())
    return data.getvalue()
