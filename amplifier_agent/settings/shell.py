"""Splitting a bash command line into the commands that it runs and the files that it opens."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_NESTING = 20

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_SEPARATOR = re.compile(r"&&|\|\||\|&|[|;]|&(?!>)")
_REDIRECTION = re.compile(r"(?:\d*(<<<|<<-|<<|<>|<&|>&|>>|>\||<|>)|(&>>?))(?!\()")
_SUBSTITUTION = re.compile(r"\$(?:\\\n)*\(|[<>]\(")
_ARITHMETIC = re.compile(r"""\$?\(\((?:[^()'"`\\]|(?<!\$)\([^()'"`\\]*\))*\)\)""")
_PARAMETER = re.compile(r"""\$(?:\{[^{}()'"`\\\n]*\}|[$#?!@*-]|\w+)""")
_ANSI_STRING = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_UNQUOTED = re.compile(r"""[^ \t\n|&;()<>'"`$\\]+""")
_IN_DOUBLE_QUOTES = re.compile(r'[^"`$\\]+')
_LINE, _CONTINUED_LINE = re.compile(r"[^\n]*"), re.compile(r"(?:[^\n\\]|\\.)*", re.DOTALL)
# A command follows each of these, or nothing does.
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}
_UNSUPPORTED = {"case", "coproc", "function", "select"}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[[^]]*\])?\+?=")


class ShellSyntaxError(ValueError):
    """The line is invalid, or uses syntax that is not supported here."""


class Word(NamedTuple):
    text: str  # Without quotes. An expansion stays in it, starting with "$".
    source: str  # As written.
    has_expansion: bool = False  # A variable, a substitution or braces.
    has_wildcard: bool = False

    @property
    def is_literal(self) -> bool:
        return not (self.has_expansion or self.has_wildcard)


@dataclass
class CommandLine:
    commands: list[list[Word]] = field(default_factory=list)  # Nested ones too.
    reads: list[Word] = field(default_factory=list)  # The targets of redirections.
    writes: list[Word] = field(default_factory=list)
    is_plain: bool = True  # Only words, operators and redirections; nothing nests or expands.
    is_complete: bool = True  # If not, it may run commands that are not listed.


def split_command_line(text: str) -> CommandLine:
    line = CommandLine()
    try:
        _Parser(text, line, 0).parse_commands(is_nested=False)
    except ShellSyntaxError:
        line.is_plain = line.is_complete = False
    return line


class _HereDocument(NamedTuple):
    delimiter: Word
    strips_tabs: bool


class _Parser:
    def __init__(self, text: str, line: CommandLine, depth: int) -> None:
        self._text, self._line, self._depth = text, line, depth
        self._at = 0

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _take_text(self, text: str) -> bool:
        if found := self._text.startswith(text, self._at):
            self._at += len(text)
        return found

    def parse_commands(self, is_nested: bool) -> None:
        """Up to the end of the text or, if nested, the closing parenthesis."""
        words: list[Word] = []
        documents: list[_HereDocument] = []
        while self._take(_BLANKS) and self._at < len(self._text):
            if self._take_text("\n"):
                words = []
                while documents:
                    self._parse_document(documents.pop(0))
            elif self._take_text(")"):
                if not is_nested or documents:
                    raise ShellSyntaxError
                return
            elif self._take(_SEPARATOR):
                words = []
            elif redirection := self._take(_REDIRECTION):
                self._parse_redirection(redirection[1] or redirection[2], documents)
            elif self._text.startswith("((", self._at) and self._take(_ARITHMETIC):
                self._line.is_plain, words = False, []
            elif self._take_text("("):
                self._parse_nested()
                words = []
            else:
                self._add_word(self._parse_word(), words)
        if is_nested or documents:
            raise ShellSyntaxError

    def _add_word(self, word: Word, words: list[Word]) -> None:
        bare = word.source.replace("\\\n", "")
        # `time` is a keyword too, so another one may follow it.
        is_first = not words or (len(words) < 4 and {w.text for w in words} <= {"time", "-p", "--"})
        if is_first and bare in _UNSUPPORTED:
            raise ShellSyntaxError
        if word.has_expansion or (is_first and bare in (*_KEYWORDS, "for", "[[")):
            self._line.is_plain = False
        if not (is_first and bare in _KEYWORDS):
            if not words:
                self._line.commands.append(words)
            words.append(word)

    def _parse_nested(self) -> None:
        self._line.is_plain = False
        self._depth += 1
        # Two parentheses may be arithmetic, in which << starts no here-document.
        if self._depth > MAX_NESTING or self._text.startswith("(", self._at):
            raise ShellSyntaxError
        self.parse_commands(is_nested=True)
        self._depth -= 1

    def _inner(self, text: str) -> "_Parser":
        if self._depth >= MAX_NESTING:
            raise ShellSyntaxError
        return _Parser(text, self._line, self._depth + 1)

    def _parse_redirection(self, operator: str, documents: list[_HereDocument]) -> None:
        self._take(_BLANKS)
        target = self._parse_word()
        if operator.startswith("<<") or not target.is_literal:
            self._line.is_plain = False
        if operator in ("<<", "<<-"):
            if target.has_expansion or "\n" in target.source:
                raise ShellSyntaxError
            documents.append(_HereDocument(target, operator == "<<-"))
        elif operator in ("<&", ">&") and re.fullmatch(r"[0-9]+|-", target.text):
            pass  # A file descriptor.
        elif operator[0] == "<" and operator != "<>":
            self._line.reads += [] if operator == "<<<" else [target]
        else:
            self._line.writes.append(target)

    def _parse_document(self, document: _HereDocument) -> None:
        expands = document.delimiter.source == document.delimiter.text
        body: list[str] = []
        while self._at < len(self._text):
            found = self._take(_CONTINUED_LINE if expands else _LINE)
            row = found[0].replace("\\\n", "") if found else ""
            self._at += 1
            if (row.lstrip("\t") if document.strips_tabs else row) == document.delimiter.text:
                if expands:
                    self._inner("\n".join(body))._parse_expansions()
                return
            body.append(row)
        raise ShellSyntaxError

    def _parse_expansions(self) -> None:
        while self._at < len(self._text):
            if not (self._take(_IN_DOUBLE_QUOTES) or self._parse_expansion(is_quoted=True)):
                self._at += 2 if self._text[self._at] == "\\" else 1

    def _parse_word(self) -> Word:
        start, parts, unquoted, has_expansion = self._at, [], [], False
        while self._at < len(self._text):
            if found := self._take(_UNQUOTED):
                parts.append(found[0])
                unquoted.append(found[0])
            elif self._take_text("\\"):
                if self._at == len(self._text):  # Whether bash keeps it depends on earlier lines.
                    raise ShellSyntaxError
                parts.append(self._text[self._at].strip("\n"))
                self._at += 1
            elif self._take_text("'"):
                if (end := self._text.find("'", self._at)) < 0:
                    raise ShellSyntaxError
                parts.append(self._text[self._at : end])
                self._at = end + 1
            elif self._take_text('"'):
                has_expansion |= self._parse_double_quotes(parts)
            elif expansion := self._parse_expansion(is_quoted=False):
                parts.append(expansion)
                has_expansion = True
            else:
                break
        if self._at == start:
            raise ShellSyntaxError
        text, bare = "".join(parts), "".join(unquoted)
        has_expansion |= "{" in bare and "}" in bare and ("," in bare or ".." in bare)
        has_wildcard = "*" in bare or "?" in bare or ("[" in bare and "]" in bare)
        return Word(text, self._text[start : self._at], has_expansion, has_wildcard)

    def _parse_double_quotes(self, parts: list[str]) -> bool:
        """Whether anything expands in them."""
        has_expansion = False
        while not self._take_text('"'):
            if found := self._take(_IN_DOUBLE_QUOTES):
                parts.append(found[0])
            elif self._take_text("\\"):
                escaped = self._text[self._at : self._at + 1]
                parts.append(escaped.strip("\n") if escaped in '$`"\\\n' else f"\\{escaped}")
                self._at += 1
            elif self._text.startswith('$"', self._at):  # As in grep "end$".
                parts.append("$")
                self._at += 1
            elif expansion := self._parse_expansion(is_quoted=True):
                parts.append(expansion)
                has_expansion = True
            else:
                raise ShellSyntaxError
        return has_expansion

    def _parse_expansion(self, is_quoted: bool) -> str:
        """What stands for it in the word's text. Empty if none starts here."""
        if found := self._take(_BACKTICKS):
            if '\\"' in found[1]:  # Its meaning depends on the surrounding quotes.
                raise ShellSyntaxError
            script = re.sub(r"\\(?:([$`\\])|\n)", r"\1", found[1])
            self._inner(script).parse_commands(is_nested=False)
            return "$(...)"
        if self._text.startswith("`", self._at):
            raise ShellSyntaxError
        if self._text.startswith("$((", self._at) and self._take(_ARITHMETIC):
            return "$(...)"
        if self._take(_SUBSTITUTION):
            self._parse_nested()
            return "$(...)"
        if found := self._take(_PARAMETER):
            return found[0].replace("/", "|")  # Only a real slash separates folders.
        if not is_quoted and self._take(_ANSI_STRING):
            return "$..."
        if not self._take_text("$"):
            return ""
        if self._text.startswith(("{", "[", "\\\n"), self._at):
            raise ShellSyntaxError
        return "$"
