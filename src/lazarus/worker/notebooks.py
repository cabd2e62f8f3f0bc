"""Makes the habits of a notebook work in a cell, or point to `show_image`."""

import contextlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, cast

from IPython.core.display import SVG, DisplayObject
from IPython.core.formatters import DisplayFormatter

NOT_SHOWN = "[Nothing is displayed here. To see it, call show_image({})]"
_MARKS_OF_A_PICTURE = ("savefig", "_repr_png_", "get_figure")


class Formatter(DisplayFormatter):
    """Words a value for `display()` and for a cell's last line, where a notebook would draw it."""

    def format(self, obj: object, include: object = None, exclude: object = None) -> tuple[Any, Any]:
        kind = type(obj)  # Only the type is asked, since the value's own `__getattr__` could do anything.
        content: Any = vars(obj).get("data") if issubclass(kind, DisplayObject) else None
        formats, metadata = cast(Any, super()).format(obj)
        if issubclass(kind, SVG) or any(hasattr(kind, name) for name in _MARKS_OF_A_PICTURE):
            formats["text/plain"] = f"{formats.get('text/plain', '')}\n{NOT_SHOWN.format('...')}"
        elif isinstance(content, str | dict | list):
            formats["text/plain"] = str(cast(object, content))
        return formats, metadata


def matplotlib_magic(_: str) -> None:
    print(NOT_SHOWN.format("figure"))


def _adapt_pandas(pandas: Any) -> None:
    # By default it leaves out columns to fit a terminal of 80 characters.
    pandas.options.display.max_columns = 40
    pandas.options.display.width = 240


def _adapt_pyplot(pyplot: Any) -> None:
    def show(*_: object, **__: object) -> None:
        print(NOT_SHOWN.format("plt.gcf()"))

    pyplot.show = pyplot.Figure.show = show


def _adapt_pillow(module: Any) -> None:
    def show(*_: object, **__: object) -> None:
        print(NOT_SHOWN.format("image"))

    module.Image.show = show


_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "pandas": _adapt_pandas,
    "matplotlib.pyplot": _adapt_pyplot,
    "PIL.Image": _adapt_pillow,
}


class _Finder:
    """Adapts each of these libraries when a cell first imports it, so that none is loaded for nothing."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _ADAPTERS or (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        loader: Any = spec.loader
        if loader is None:
            return None
        execute = loader.exec_module

        def execute_and_adapt(module: Any) -> None:
            execute(module)
            with contextlib.suppress(AttributeError):  # It is a project's own module of that name.
                _ADAPTERS[name](module)

        loader.exec_module = execute_and_adapt
        return spec


def install() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
