"""Says when a change has left a file that no longer parses."""

import json
import os
import warnings

from .. import host
from .textfiles import BOM

_broken: set[str] = set()
"""The files that the model was told it broke, so that it also hears when a later edit mends them."""


def remark(path: str, before: str, after: str) -> str:
    error = _error(path, after)
    if not error and path in _broken:
        _broken.discard(path)
        return "; it parses again"
    if error and (path in _broken or not before.strip() or not _error(path, before)):
        _broken.add(path)
        return f"; SYNTAX ERROR, saved anyway: {' '.join(error.split())[:200]}"
    return ""


def _error(path: str, text: str) -> str:
    from xml.parsers import expat

    suffix, text = os.path.splitext(path)[1].lower(), text.removeprefix(BOM)
    try:
        if suffix in (".py", ".pyi", ".pyw"):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(text, path, "exec", dont_inherit=True)
        elif suffix in (".json", ".ipynb"):
            json.loads(text)
        elif suffix in (".xml", ".svg"):
            expat.ParserCreate().Parse(text, True)
        elif suffix in (".toml", ".yaml", ".yml") and len(text) < 1 << 20:
            return host.call("syntax_error", suffix=suffix, text=text.encode(errors="replace").decode())[
                "result"
            ]
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (RecursionError, MemoryError, UnicodeError, host.HostError):
        return ""  # It cannot be judged.
    except json.JSONDecodeError as error:
        return f"invalid JSON: {error}"
    except (ValueError, expat.ExpatError) as error:
        return str(error)
    return ""
