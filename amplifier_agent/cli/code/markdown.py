"""Rendering Markdown for a terminal, while it is still being written."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from amplifier_agent.cli.code.styled import Span, plain, span_width, wrap

Row = list[Span]


def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    # A link's definition may come long after its use has been shown.
    return parser.enable(["table", "strikethrough"]).disable("reference")


_PARSER, _BLOCK_PARSER = _parser(), _parser().disable(["inline", "text_join"])
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_LISTS = ("bullet_list", "ordered_list")
_LONG_BLOCK = 3000  # Characters.
_NARROWEST_COLUMN = 8


class MarkdownStream:
    """Gives out the rows that later text cannot change, and a preview of the rest.

    Only the unfinished block is parsed again. Once that is long, it is previewed as plain text and
    parsed each time it has grown by a quarter, so the total time is linear in the length.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []  # From the start of the unfinished block.
        self._length = 0
        self._parsed_length = 0
        self._has_new_line = False
        self._tail = ""
        self._preview: tuple[str, int, list[Row]] = ("", 0, [])

    def feed(self, text: str, columns: int) -> list[Row]:
        self._pieces.append(text)
        self._length += len(text)
        self._tail = (self._tail + text)[-_LONG_BLOCK // 4 :]
        self._has_new_line |= "\n" in text
        is_due = self._length < _LONG_BLOCK or self._length > self._parsed_length * 1.25
        if not (self._has_new_line and is_due):
            return []
        finished, rest = _split_finished("".join(self._pieces))
        self._pieces, self._has_new_line = [rest], False
        self._length = self._parsed_length = len(rest)
        return render(finished, columns)

    def preview(self, columns: int) -> list[Row]:
        if self._length > _LONG_BLOCK:
            return wrap([(plain(self._tail), "")], columns)[1:]
        if self._preview[:2] != (source := "".join(self._pieces), columns):
            self._preview = source, columns, render(source, columns)
        return self._preview[2]

    def finish(self, columns: int) -> list[Row]:
        return render("".join(self._pieces), columns)


def _split_finished(source: str) -> tuple[str, str]:
    """The part that later text cannot change, and the rest. Each can be rendered on its own."""
    # A partial line is left out: "#" is a heading, until it turns into "#include".
    *lines, partial = source.replace("\r\n", "\n").split("\n")
    if not (blocks := _parse(lines, _BLOCK_PARSER)):
        return "", source
    last = blocks[-1]
    start = _first_line(last.children[-1] if last.type in _LISTS else last)
    if last.type == "fence" and (count := last.content.count("\n")) > 1:
        # Its opening line stays, with its last line of code.
        finished, rest = lines[: start + count], [lines[start], *lines[start + count :]]
    else:
        while start and not lines[start - 1].strip(" \t"):
            start -= 1
        finished, rest = lines[:start], lines[start:]
    return "\n".join([*finished, ""]), "\n".join([*rest, partial])


def render(source: str, columns: int) -> list[Row]:
    """Blocks are separated by a blank row where the source has a blank line."""
    lines = source.replace("\r\n", "\n").split("\n")
    return list(
        _Renderer(lines).blocks(_parse(lines[:-1] if not lines[-1] else lines), columns, -1)
    )


def _parse(lines: Sequence[str], parser: MarkdownIt = _PARSER) -> list[SyntaxTreeNode]:
    tokens = parser.parse("".join(f"{plain(line)}\n" for line in lines))
    for token in tokens:  # Inline tokens stay flat, since emphasis can nest without limit.
        token.meta["inline"], token.children = token.children or [], None
    return SyntaxTreeNode(tokens).children


def _first_line(node: SyntaxTreeNode) -> int:
    return node.map[0] if node.map else 0


class _Renderer:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines

    def blocks(self, nodes: Sequence[SyntaxTreeNode], columns: int, start: int) -> Iterator[Row]:
        """`start` is the line on which their parent begins."""
        for node in nodes:
            line = _first_line(node)
            if line > max(start, 0) and not self._lines[line - 1].strip(" \t>"):
                yield []
            yield from self._block(node, columns)

    def _block(self, node: SyntaxTreeNode, columns: int) -> Iterator[Row]:
        line = _first_line(node)
        match node.type:
            case "heading":
                style = "bold underline" if node.tag == "h1" else "bold"
                yield from wrap(_inline(node, style), columns)
            case "fence" | "code_block":
                # The terminal wraps long lines itself, so that they can be copied whole.
                for code in node.content.split("\n")[:-1]:
                    yield [("  ", ""), (code, "cyan")]
            case "bullet_list" | "ordered_list":
                yield from self.blocks(node.children, columns, line)
            case "list_item":
                marker = f"{node.info}{node.markup} " if node.info else "• "
                rows = list(self.blocks(node.children, columns - len(marker), line))
                for number, row in enumerate(rows or [[]]):
                    yield [(" " * len(marker) if number else marker, ""), *row]
            case "blockquote":
                for row in self.blocks(node.children, columns - 2, line):
                    yield [("│ ", "dim"), *row]
            case "hr":
                yield [("─" * min(columns, 40), "dim")]
            case "table" if _has_surplus_cells(source := self._lines[slice(*node.map or (0,))]):
                for text in source:
                    yield from wrap([(plain(text), "")], columns)
            case "table":
                yield from _table(node, columns)
            case _:
                yield from wrap(_inline(node), columns)


def _inline(block: SyntaxTreeNode, style: str = "") -> list[Span]:
    return [span for child in block.children for span in _spans(child.meta["inline"], style)]


def _spans(tokens: Sequence[Token], base: str) -> Iterator[Span]:
    styles, target, label = Counter(base.split()), "", ""
    for token in tokens:
        if token.nesting:
            styles[_INLINE_STYLES[token.tag]] += token.nesting
            if token.type == "link_open":
                target, label = _PARSER.normalizeLinkText(str(token.attrs["href"])), ""
            elif token.type == "link_close" and target not in (label, f"mailto:{label}"):
                yield plain(f" ({target})"), "dim"
        elif token.type.endswith("break"):
            yield "\n", ""
        elif token.type == "image":
            yield plain(f"[{token.content or 'image'}] ({token.attrs['src']})"), "dim"
        else:
            label = token.content
            code = ["cyan"] if token.type == "code_inline" else []
            # An entity can stand for a control character.
            yield plain(token.content), " ".join([*+styles, *code])


def _has_surplus_cells(lines: Sequence[str]) -> bool:
    """A `|` splits a cell even inside code, and the parser drops cells past the header's."""
    header, *rows = (len(re.findall(r"(?<!\\)\|", line.strip(" \t>|"))) for line in lines)
    return max(rows) > header


def _table(node: SyntaxTreeNode, columns: int) -> Iterator[Row]:
    rows = [row.children for section in node.children for row in section.children]
    cells = [[_inline(cell, "bold" if cell.type == "th" else "") for cell in row] for row in rows]
    wanted = [max(1, *map(span_width, column)) for column in zip(*cells, strict=True)]
    widths = _share(wanted, columns - 2 * (len(wanted) - 1))
    if cells[1:] and any(
        w < min(n, _NARROWEST_COLUMN) for w, n in zip(widths, wanted, strict=True)
    ):
        yield from _records(cells[0], cells[1:], columns)
        return
    right = ["right" in str(cell.attrs.get("style")) for cell in rows[0]]
    for number, row in enumerate(cells):
        wrapped = list(map(wrap, row, widths))
        for index in range(max(map(len, wrapped))):
            line: Row = []
            for lines, width, is_right in zip(wrapped, widths, right, strict=True):
                text = lines[index] if index < len(lines) else []
                padding = (" " * (width - span_width(text)), "")
                line += [padding, *text] if is_right else [*text, padding]
                line.append(("  ", ""))
            while line and not line[-1][0].strip():
                line.pop()
            yield line
        if not number:
            yield [("  ".join("─" * width for width in widths), "dim")]


def _share(wanted: Sequence[int], room: int) -> list[int]:
    """Narrow columns get their full width, and the wide ones share the rest."""
    widths = list(wanted)
    for done, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[index] = max(min(wanted[index], room // (len(wanted) - done)), 1)
        room -= widths[index]
    return widths


def _records(header: Sequence[Row], body: Sequence[Sequence[Row]], columns: int) -> Iterator[Row]:
    """For a table that is too wide: each cell on a line of its own, after its heading."""
    for number, row in enumerate(body):
        if number:
            yield []
        for name, cell in zip(header, row, strict=True):
            yield from wrap([*name, (": ", ""), *cell], columns)
