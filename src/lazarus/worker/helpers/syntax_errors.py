"""Tells the model when a change has left a file that no longer parses.

A false alarm costs more than a missed error, since the model would mend a file that was right. So there is no
remark on what the file's own tools may accept: comments in JSON, a template, or a newer version of Python.
"""

import contextlib
import json
import os
import re
import warnings
from pathlib import Path

from .. import environment, host, programs
from .textfiles import BOM

MENDED = "; it parses again"
_TEMPLATE = re.compile(r"(?<!\$)\{\{[-\s]*[\w.$/]|\{%|<%")
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*"'
_STRICT_JSON = re.compile(r"(/package(-lock)?\.json|/composer\.json|\.ipynb)$")
_LENIENT_JSON = re.compile(r"(/[jt]sconfig[^/]*|/\.(vscode|devcontainer|zed)/.*|/\.[^/]*|/deno)\.json$")
_broken: set[str] = set()
"""The files that the model was told it broke, so that it also hears when a later edit mends them."""


def remark(path: str, before: str, after: str) -> str:
    error = _error(path, after)
    if not error and path in _broken:
        _broken.discard(path)
        return MENDED
    if error and (path in _broken or not before.strip() or not _error(path, before)):
        _broken.add(path)
        return f"; SYNTAX ERROR, saved anyway: {' '.join(error.split())[:200]}"
    return ""


def _error(path: str, text: str) -> str:
    from xml.parsers import expat

    suffix, text = os.path.splitext(path)[1].lower(), text.removeprefix(BOM)
    if not text.strip():
        return ""
    try:
        if suffix in (".py", ".pyi", ".pyw"):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(text, path, "exec", dont_inherit=True)
        elif suffix in (".json", ".ipynb"):
            json.loads(_as_strict_json(path, text))
        elif suffix in (".xml", ".svg"):
            expat.ParserCreate().Parse(text, True)
        elif suffix in (".toml", ".yaml", ".yml") and len(text) < 1 << 20:
            answer = host.call("syntax_error", suffix=suffix, text=text.encode(errors="replace").decode())
            return "" if _is_template(text) else answer["result"]
    except SyntaxError as error:
        return "" if _project_python_accepts(path, text) else f"line {error.lineno}: {error.msg}"
    except (RecursionError, MemoryError, UnicodeError, host.HostError):
        return ""  # It cannot be judged.
    except json.JSONDecodeError as error:
        return "" if _is_template(text) else f"invalid JSON: {error}"
    except (ValueError, expat.ExpatError) as error:
        return "" if _is_template(text) else str(error)
    return ""


def _is_template(text: str) -> bool:
    """A placeholder between quotation marks is ordinary data, so it does not excuse an error."""
    return bool(_TEMPLATE.search(re.sub(_JSON_STRING, "", text)))


def _as_strict_json(path: str, text: str) -> str:
    """Blank out comments. A tool that takes them takes trailing commas too, so then those go as well."""
    if _STRICT_JSON.search(path):
        return text

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(".", " ", match[0])

    strict = re.sub(rf"{_JSON_STRING}|//.*|/\*(?s:.*?)\*/", blank, text)
    if strict != text or _LENIENT_JSON.search(path):
        strict = re.sub(rf"{_JSON_STRING}|,(?=\s*[]}}])", blank, strict)
    return strict


def _project_python_accepts(path: str, text: str) -> bool:
    """The project's Python may be newer than the one that runs cells."""
    venv = None if host.is_project_python else environment.project_venv(host.root, Path(path).parent)
    if venv is not None:
        check = "import sys; compile(sys.stdin.buffer.read().decode(), '', 'exec')"
        with contextlib.suppress(OSError, programs.TimeoutExpired):
            command = [venv / "bin/python", "-I", "-S", "-c", check]
            return programs.run(command, input=text.encode(errors="replace"), timeout=10).returncode == 0
    return False
