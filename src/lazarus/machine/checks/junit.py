"""Reads the JUnit XML that a goal's commands have written.

An old report must never count, and clocks are too coarse to tell it from a new one. So the caller lists the
matching files before the commands run, and only those that have been written since are read.

JUnit has no standard. Node puts tests outside any suite and repeats names, pytest lists a test twice if its
clean-up fails too, and each runner has its own entry for a file that failed to load.
"""

import contextlib
import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from lazarus.data.junit import Case, JUnitResults
from lazarus.data.masking import mask
from lazarus.data.text import one_line, plain

LIMIT = 64 << 20
"""The bytes of XML that one measurement may write."""
_WIDTH = 300
_PLACEHOLDERS = ("", "pytest", "(empty)", "test")
"""What pytest, CTest and Node write where they have no suite or class to name."""
_NOT_XML = re.compile(rb"\x1b\[[0-9;]*m|[\x01-\x08\x0b\x0c\x0e-\x1f]")
"""Colours and control characters, which some runners copy from a test's output."""
_BUILD_FAILED = re.compile(r"\[(build|setup) failed\]")
_GO_PROGRESS = re.compile(r"^\s*(=== [A-Z]+ |--- FAIL: ).*\n?", re.MULTILINE)


class _TreeWithoutEntities(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ElementTree.ParseError("it has a DOCTYPE, whose entities could expand without limit")


def list_files(pattern: str, cwd: Path, locate: Callable[[Path], Path | None]) -> dict[str, str]:
    """Each file that matches, with a stamp that changes whenever the file is written.

    `locate` gives the place where the host finds a path of a command's, or None if commands cannot see it.
    """
    pattern = os.path.expanduser(pattern)
    if os.path.isabs(pattern):
        pattern = str(locate(Path(pattern)) or pattern)
    stamps: dict[str, str] = {}
    for name in glob.iglob(pattern, root_dir=cwd, recursive=True):
        path = Path(os.path.realpath(cwd / name))
        with contextlib.suppress(OSError):
            if stat.S_ISREG((info := path.stat()).st_mode) and locate(path) == path:
                stamps[str(path)] = f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
    return stamps


def read(pattern: str, cwd: Path, before: dict[str, str], after: dict[str, str]) -> JUnitResults:
    """The tests in the files that were written between two calls of `list_files`."""
    written = sorted(path for path, stamp in after.items() if before.get(path) != stamp)
    if not written:
        older = " (those that match are from before they ran)" if after else ""
        return JUnitResults(problem=f"the commands wrote no file that matches {pattern}{older}")
    cases: list[Case] = []
    bytes_left = LIMIT
    for path in written:
        name = one_line(os.path.relpath(path, cwd), _WIDTH)
        try:
            with open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if (bytes_left := bytes_left - size) < 0:
                    return JUnitResults(problem=f"{name} takes the JUnit XML past {LIMIT >> 20} MiB")
                cases += _cases(_parse(file.read(size)), (), f"{os.path.realpath(cwd)}/")
        except OSError as error:
            return JUnitResults(problem=f"{name} cannot be read: {error.strerror}")
        except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
            return JUnitResults(problem=f"{name} is not valid JUnit XML: {error}")
    if not cases:
        return JUnitResults(problem=f"the files that match {pattern} list no tests")
    return JUnitResults(tuple(_numbered(cases)))


def _parse(data: bytes) -> Element:
    parser = ElementTree.XMLParser(target=_TreeWithoutEntities())
    parser.feed(_NOT_XML.sub(b"", data).lstrip())
    return parser.close()


def _cases(element: Element, suites: tuple[str, ...], folder: str) -> Iterator[Case]:
    """`folder` is left out of names, so that they are the same in a copy of the project."""
    if element.tag == "testsuite":
        suites = (*suites, element.get("name", "")[:_WIDTH])
    previous = None
    for child in element:
        if child.tag != "testcase":
            yield from _cases(child, suites, folder)
            continue
        classname, name = child.get("classname", ""), child.get("name", "")
        if (classname, name) == previous and _message(child).startswith("failed on teardown"):
            continue
        previous = classname, name
        groups = (each for each in (*suites, classname) if each not in _PLACEHOLDERS)
        whole_name = "::".join(dict.fromkeys([*groups, name])).replace(folder, "")
        yield _case(child, one_line(mask(whole_name), 2 * _WIDTH), folder)


def _case(case: Element, name: str, folder: str) -> Case:
    status = case.get("status")
    if case.find("skipped") is not None or status in ("disabled", "notrun", "skipped"):
        return Case(name, "skipped")
    if _failure(case) is None and status not in ("fail", "failed"):
        return Case(name, "passed")
    message = one_line(mask(plain(_message(case))).replace(folder, ""), _WIDTH)
    return Case(name, "not_loaded" if _is_load_failure(case) else "failed", message)


def _failure(case: Element) -> Element | None:
    return next((child for child in case if child.tag in ("failure", "error")), None)


def _message(case: Element) -> str:
    if (failure := _failure(case)) is None:
        return ""
    message, text = failure.get("message", "").strip(), (failure.text or "").strip()
    if message == "collection failure":
        return text.rpartition("\n")[2].removeprefix("E ").strip() or message
    is_telling = message not in ("", "Failed")
    return message if is_telling else _GO_PROGRESS.sub("", text) or case.findtext("system-out") or message


def _is_load_failure(case: Element) -> bool:
    if (failure := _failure(case)) is None:
        return False
    name, message, text = case.get("name", ""), failure.get("message"), failure.text or ""
    in_pytest = message == "collection failure"
    in_node = message == "test failed" and "exitCode:" in text
    in_go = _BUILD_FAILED.search(text if name == "TestMain" else name) is not None
    in_jest = case.get("classname") == "Test suite failed to run"
    in_vitest = name == case.get("classname") and re.search(r"\.[cm]?[jt]sx?$", name) is not None
    return in_pytest or in_node or in_go or in_jest or in_vitest


def _numbered(cases: list[Case]) -> Iterator[Case]:
    """Keep repeated names apart, by their order."""
    given = {case.name for case in cases}
    seen: Counter[str] = Counter()
    for case in cases:
        seen[case.name] += 1
        if seen[case.name] == 1:
            yield case
            continue
        while (name := f"{case.name} #{seen[case.name]}") in given:
            seen[case.name] += 1
        yield Case(name, case.status, case.message)
