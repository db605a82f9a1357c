"""Rendering Markdown for a terminal, while it is still being written."""

from collections import Counter
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from amplifier_agent.cli.code.styled import Span, plain, span_width, wrap

Row = list[Span]

_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable(
    ["table", "strikethrough"]
)
_PARSER.disable("reference")  # A definition may come long after its use has been shown.
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_LISTS = ("bullet_list", "ordered_list")
_SHORT_BLOCK = 1000  # Characters. A longer block is parsed again only once it has grown enough.
_NARROWEST_COLUMN = 8


class MarkdownStream:
    """Gives out the rows that later text cannot change, and a preview of the rest.

    Only the unfinished block is parsed again, so the total time is linear in the length.
    """

    def __init__(self) -> None:
        self._source = ""  # From the start of the unfinished block.
        self._pieces: list[str] = []  # Not yet in `_source`.
        self._waiting = 0  # Their length.
        self._preview: tuple[str, int, list[Row]] = ("", 0, [])

    def feed(self, text: str, columns: int) -> list[Row]:
        self._pieces.append(text)
        self._waiting += len(text)
        if len(self._source) > _SHORT_BLOCK and self._waiting < len(self._source) // 8:
            return []
        added = self._take_pieces()
        return self._take_finished(columns) if "\n" in added else []

    def preview(self, columns: int) -> list[Row]:
        if self._preview[:2] != (self._source, columns):
            self._preview = self._source, columns, render(self._source, columns)
        return self._preview[2]

    def finish(self, columns: int) -> list[Row]:
        self._take_pieces()
        return render(self._source, columns)

    def _take_pieces(self) -> str:
        added, self._pieces, self._waiting = "".join(self._pieces), [], 0
        self._source += added
        return added

    def _take_finished(self, columns: int) -> list[Row]:
        # A partial line is left out: "#" is a heading, until it turns into "#include".
        *lines, partial = self._source.replace("\r\n", "\n").split("\n")
        blocks = _parse(lines)
        if not blocks:
            return []
        last = blocks[-1]
        start = _first_line(last.children[-1] if last.type in _LISTS else last)
        if last.type == "fence" and (count := last.content.count("\n")) > 1:
            # Its opening line stays, with its last line of code.
            finished, rest = lines[: start + count], [lines[start], *lines[start + count :]]
        else:
            while start and not lines[start - 1].strip():
                start -= 1
            finished, rest = lines[:start], lines[start:]
        self._source = "\n".join([*rest, partial])
        return render("\n".join([*finished, ""]), columns)


def render(source: str, columns: int) -> list[Row]:
    """Blocks are separated by a blank row where the source has a blank line."""
    lines = source.replace("\r\n", "\n").split("\n")
    return list(
        _Renderer(lines).blocks(_parse(lines[:-1] if not lines[-1] else lines), columns, -1)
    )


def _parse(lines: Sequence[str]) -> list[SyntaxTreeNode]:
    tokens = _PARSER.parse("".join(f"{plain(line)}\n" for line in lines))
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
