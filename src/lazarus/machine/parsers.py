"""The program that parses source files and web pages for `read`.

A parser that is given arbitrary text can crash or hang, so `services.py` runs this module in a child process.
Each line of its input is a JSON request, and each line of its output is the answer to one request. It imports
nothing of Lazarus, so that it starts quickly.

To add a language, add its grammar's wheel to pyproject.toml and a row to `_GRAMMARS`. The row's query marks
each definition as `@definition` and its name as `@name`.
"""

import functools
import importlib
import json
import re
import signal
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node, Parser, Query

_SECONDS_PER_REQUEST = 20
_LONGEST_TITLE = 80


def _named(kinds: str) -> str:
    """A query for the kinds of node that have their name in a field called `name`."""
    return "".join(f"({kind} name: (_) @name) @definition\n" for kind in kinds.split())


_C = """
(function_definition declarator: (_) @name) @definition
(type_definition declarator: (_) @name) @definition
(declaration declarator: (_) @name) @outside_functions
(struct_specifier name: (_) @name body: (_)) @definition
(union_specifier name: (_) @name body: (_)) @definition
(enum_specifier name: (_)? @name body: (_)) @definition
""" + _named("preproc_def preproc_function_def")

_CPP = (
    _C
    + _named("namespace_definition alias_declaration concept_definition")
    + """
(class_specifier name: (_) @name body: (_)) @definition
(field_declaration declarator: [(function_declarator) (_ (function_declarator))] @name) @definition
"""
)

_JAVASCRIPT = (
    _named("function_declaration generator_function_declaration class_declaration class method_definition")
    + """
(export_statement value: (_)) @definition
(_ (variable_declarator name: (_) @name value: [(arrow_function) (function_expression) (class)])) @definition
((_ (variable_declarator name: (identifier) @name) @value) @outside_functions
  (#not-match? @value "^[^=]*= *require[(]"))
(assignment_expression left: (_) @name right: [(arrow_function) (function_expression) (class)]) @definition
(pair key: (_) @name value: [(arrow_function) (function_expression)]) @definition
(function_expression name: (_) @name) @definition
(class_body (_ . (_) @name value: [(arrow_function) (function_expression)]) @definition)
(expression_statement (call_expression arguments:
  (arguments . [(string) (template_string)] @name [(arrow_function) (function_expression)]))) @definition
"""
)

_TYPESCRIPT = _JAVASCRIPT.replace("(_ . (_) @name value:", "(_ name: (_) @name value:") + _named(
    "abstract_class_declaration interface_declaration type_alias_declaration enum_declaration module"
    " internal_module function_signature method_signature abstract_method_signature"
)

_PYTHON = (
    _named("function_definition class_definition")
    + """
(module (expression_statement (assignment left: (_) @name)) @definition)
(type_alias_statement left: (_) @name) @definition
"""
)

_GO = (
    _named("function_declaration method_declaration type_spec type_alias method_elem")
    + "(const_spec name: (_) @name) @outside_functions (var_spec name: (_) @name) @outside_functions"
)

_RUST = (
    _named(
        "function_item function_signature_item struct_item enum_item union_item trait_item type_item mod_item"
        " const_item static_item macro_definition associated_type"
    )
    + """
(impl_item type: (_) @name) @definition
(macro_invocation macro: (_) (token_tree . (identifier)? @name)) @outside_functions
"""
)

_JAVA = _named(
    "class_declaration interface_declaration enum_declaration record_declaration annotation_type_declaration"
    " method_declaration constructor_declaration compact_constructor_declaration"
    " annotation_type_element_declaration"
)

_RUBY = (
    _named("method singleton_method class module alias")
    + """
(singleton_class value: (_) @name) @definition
(assignment left: (constant) @name) @definition
(call !receiver arguments: (argument_list . [(string) (constant) (scope_resolution) (simple_symbol)] @name)
  block: (do_block)) @definition
(call receiver: (constant) method: (_) @method arguments: (argument_list . (_) @name) block: (do_block)
  (#eq? @method "describe")) @definition
"""
)

_HASKELL = (
    _named("data_type newtype type_synonym class type_family data_family")
    + "(instance patterns: (_) @name) @definition (pattern_synonym) @definition"
    + "".join(
        f"""
({parent} [(signature name: (_) @name) (function name: (_) @name) (bind name: (_) @name)] @definition)
({parent} (function (infix operator: (_) @name)) @definition)
"""
        for parent in ("declarations", "class_declarations", "instance_declarations")
    )
    + "(local_binds [(signature name: (_) @name) (function name: (_) @name)] @definition)"
)

_ZIG = (
    _named("function_declaration")
    + """
(test_declaration [(string) (identifier)]? @name) @definition
(variable_declaration . (identifier) @name
  [(struct_declaration) (enum_declaration) (union_declaration) (opaque_declaration) (error_set_declaration)]
) @definition
((variable_declaration . (identifier) @name) @outside_functions (#not-match? @outside_functions "= @import"))
"""
)


class _Grammar(NamedTuple):
    kinds: str
    """The suffixes of its files, their names if they have no suffix, and its programs in a `#!` line."""
    module: str
    query: str
    function: str = "language"


_GRAMMARS = (
    _Grammar(".c", "c", _C),
    _Grammar(".h .cc .cpp .cxx .c++ .hh .hpp .hxx .cu .cuh", "cpp", _CPP),
    _Grammar(".go", "go", _GO),
    _Grammar(".hs", "haskell", _HASKELL),
    _Grammar(".java", "java", _JAVA),
    _Grammar(".js .jsx .mjs .cjs node", "javascript", _JAVASCRIPT),
    _Grammar(".ts .mts .cts", "typescript", _TYPESCRIPT, "language_typescript"),
    _Grammar(".tsx", "typescript", _TYPESCRIPT, "language_tsx"),
    _Grammar(".py .pyi .pyw python", "python", _PYTHON),
    _Grammar(".rb .rake .gemspec Rakefile ruby", "ruby", _RUBY),
    _Grammar(".rs", "rust", _RUST),
    _Grammar(".sh .bash sh bash", "bash", _named("function_definition")),
    _Grammar(".zig", "zig", _ZIG),
)
GRAMMARS = {kind: grammar for grammar in _GRAMMARS for kind in grammar.kinds.split()}

_WRAPPERS = {
    "decorated_definition",
    "export_statement",
    "ambient_declaration",
    "template_declaration",
    "expression_statement",
}
"""These nodes hold one definition, and add something in front of it."""
_ATTACHED = re.compile(r"comment|haddock|marginalia|pragma|^attribute_item|decorator")
"""These nodes belong to the definition that follows them."""
_SEQUENCE = re.compile(r"(block|body|body_statement|declarations|statement_list|imports|binds|alternatives)$")
"""These nodes are a series of statements, so the first statement's line does not stand for all of them."""
_MACRO = re.compile(
    rb"(?m)(?P<directive>^[ \t]*#.*)|\b[A-Z][A-Z0-9]*_[A-Z0-9_]+(?=\s+[A-Za-z_~]|[ \t]*\n\s*[\n/#])"
)
"""A macro in a C++ declaration, as in `class DLL_EXPORT Table`, which no grammar knows."""
_FUNCTION_BODIES = {"block", "statement_block", "compound_statement", "arrow_function"}


def outline(kind: str, text: str) -> dict[str, Any]:
    """The definitions and the blocks of a file. Lines count from 0, and an end is the line after the last.

    `worker/helpers/outlines.py` reads the answer, and describes the fields of a definition.
    """
    from tree_sitter import QueryCursor

    parser, query = _load(GRAMMARS[kind])
    source = text.encode(errors="replace")
    root = parser.parse(source).root_node
    if root.has_error and GRAMMARS[kind].module == "cpp":
        without_macros = _MACRO.sub(lambda found: found["directive"] or b" " * len(found[0]), source)
        root = parser.parse(without_macros).root_node
    by_line: dict[int, dict[str, Any]] = {}
    for _, captures in QueryCursor(query).matches(root):
        node = (captures.get("definition") or captures["outside_functions"])[0]
        if "definition" in captures or not _is_in_function(node):
            found = _describe(node, captures.get("name", [node])[0], root, source)
            if found["end"] > by_line.setdefault(found["line"], found)["end"]:
                by_line[found["line"]] = found
    definitions = [by_line[line] for line in sorted(by_line)]
    if kind == ".hs":
        definitions = _join_clauses(definitions)
    return {"definitions": definitions, "blocks": _blocks(root), "has_errors": root.has_error}


@functools.cache
def _load(grammar: _Grammar) -> "tuple[Parser, Query]":
    from tree_sitter import Language, Parser, Query

    compiled: object = getattr(importlib.import_module(f"tree_sitter_{grammar.module}"), grammar.function)()
    language = Language(compiled)  # pyright: ignore[reportDeprecated]
    return Parser(language), Query(language, grammar.query)


def _is_in_function(node: "Node") -> bool:
    parent = node.parent
    while parent is not None and parent.type not in _FUNCTION_BODIES:
        parent = parent.parent
    return parent is not None


def _describe(node: "Node", name: "Node", root: "Node", source: bytes) -> dict[str, Any]:
    while name.type.endswith("declarator") and name.named_children:  # C nests the name in its type.
        name = name.child_by_field_name("declarator") or name.named_children[-1]
    while node.parent is not None and node.parent.type in _WRAPPERS:
        node = node.parent
    line, column = name.start_point
    before = source[name.start_byte - min(column, _LONGEST_TITLE) : name.start_byte]
    own = source[name.start_byte : name.end_byte][:_LONGEST_TITLE].partition(b"\n")[0].rstrip(b" {")
    return {
        "start": _start_with_comments(node, root, source),
        "line": line,
        "end": _end(node, source),
        "name": own.decode(errors="replace"),
        "title": (before + own).decode(errors="replace").strip(),
        "has_errors": node.has_error,
    }


def _start_with_comments(node: "Node", root: "Node", source: bytes) -> int:
    """The first line of the comments and attributes that stand directly above `node`."""
    while True:
        line, column = node.start_point
        last_byte_above = node.start_byte - column - 2
        if last_byte_above < 0 or source[last_byte_above] == ord("\n"):
            return line
        # Grammars disagree on whose child a comment is, so it is found by its place.
        above, attached = root.descendant_for_byte_range(last_byte_above, last_byte_above + 1), None
        while above is not None and above.end_byte <= node.start_byte:
            if _ATTACHED.search(above.type) and _begins_its_line(above, source):
                attached = above
            above = above.parent
        if attached is None:
            return line
        node = attached


def _begins_its_line(node: "Node", source: bytes) -> bool:
    return not source[node.start_byte - node.start_point.column : node.start_byte].strip()


def _end(node: "Node", source: bytes) -> int:
    """Some grammars end a node after the blank lines, and the comments at the margin, that follow it."""
    while children := node.children:
        while children and _ATTACHED.search(children[-1].type) and children[-1].start_point.column == 0:
            children = children[:-1]
        if not children or node.children[-1].end_point.row < node.end_point.row - 1:
            break
        node = children[-1]
    return node.start_point.row + source[node.start_byte : node.end_byte].rstrip().count(b"\n") + 1


def _join_clauses(definitions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In Haskell, a function's signature and each of its clauses are separate nodes."""
    joined: list[dict[str, Any]] = []
    enclosing: list[dict[str, Any]] = []
    for definition in definitions:
        previous = None
        while enclosing and enclosing[-1]["end"] <= definition["line"]:
            previous = enclosing.pop()
        is_clause = not definition["title"].startswith(("instance ", "data ", "newtype ", "type "))
        if previous and is_clause and previous["name"].strip("()") == definition["name"].strip("()"):
            previous["end"] = definition["end"]
            enclosing.append(previous)
        else:
            joined.append(definition)
            enclosing.append(definition)
    return joined


def _blocks(root: "Node") -> list[tuple[int, int]]:
    """For each line on which something of several lines begins, that line and the end of the longest."""
    ends: dict[int, int] = {}
    waiting = root.named_children
    while waiting:
        node = waiting.pop()
        (line, _), (last, column) = node.start_point, node.end_point
        if last > line:
            waiting += node.named_children
            if not (node.is_error or _SEQUENCE.search(node.type)):
                ends[line] = max(ends.get(line, 0), last + bool(column))
    return list(ends.items())


def markdown(html: str) -> str:
    """A web page as Markdown, without its menus, scripts and embedded images."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    for element in page.select("nav, script, style, svg, template, img[src^='data:']"):
        element.extract()
    converter: Any = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    return converter.convert_soup(page).strip()


def main() -> None:
    for line in sys.stdin.buffer:
        signal.alarm(_SECONDS_PER_REQUEST)  # This ends the process even inside a parser's C code.
        request = json.loads(line)
        answer = markdown(**request) if "html" in request else outline(**request)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
