"""How a command line is compared with `Bash(...)` rules, and which rule "always" offers for it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from amplifier_agent.settings.shell import ASSIGNMENT, CommandLine, Word, split_command_line

MAX_WRAPPED_WORDS = 200
MAX_SCRIPT_DEPTH = 3  # Of `sh -c` within `sh -c`.
MAX_REREAD_CHARACTERS = 300_000  # Wrappers and inner scripts multiply the text to look at.


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their options differ, so any later word counts as the start of a command.
_WRAPPERS = _names(
    "builtin bunx busybox caffeinate chroot chrt command doas env exec fakeroot flock for ionice "
    "ltrace nice nohup npx nsenter parallel runuser setpriv setsid stdbuf strace sudo taskset time "
    "timeout unbuffer unshare uvx watch xargs xvfb-run"
)
_SHELLS = _names("ash bash dash fish ksh sh zsh")
_SCRIPT_OPTION = re.compile(r"(?:-[a-z]*c|--command=?|-[a-z]*S|--split-string=?)(.*)", re.DOTALL)
_WITH_SCRIPT_OPTION = _names("env flock runuser script su")
# Bash evaluates the subscript of a variable's name that they are given, even if it is quoted.
_TAKE_VARIABLE_NAMES = _names(
    "[[ declare export getopts let local mapfile read readarray readonly typeset unset wait"
)
_READERS = _names(
    ". awk base64 bat cat cmp comm cp cut diff egrep fgrep grep head hexdump jq less more nl od "
    "paste rev rg sed sort source strings tac tail uniq xxd yq"
)
_WRITERS = _names("chmod chown mv rm rmdir shred tee touch truncate unlink")
_COPIERS = _names("cp install ln rsync")
_GIT_READERS = _names("blame cat-file diff grep log show")
_HARMLESS_VARIABLES = _names("CI FORCE_COLOR LANG LC_ALL NO_COLOR NODE_ENV RUST_BACKTRACE TERM TZ")
_HARMLESS_WRAPPER = re.compile(
    r"timeout \d[\d.]*[smhd]? |time (?:-p )?|nice (?:-n ?\d+ )?|stdbuf (?:-[ioe]\w+ )+"
    r"|(?:nohup|command|builtin|xargs) "
)
_GIT_OPTIONS_WITH_VALUE = _names("-C -c --git-dir --work-tree --namespace --config-env")
# With other arguments these could do anything, so "always" offers only the exact command.
_POTENT = _names(
    ". alias awk chmod chown cp curl dd eval find kill ln man mv node perl php pkill rm rsync ruby "
    "scp script sed sort source ssh su tar tee trap wget"
)
_WITH_SUBCOMMANDS = _names(
    "apt apt-get aws az brew bun bundle cargo composer deno docker dotnet gcloud gh git go gradle "
    "helm just kubectl make mvn npm pdm pip pip3 pipx pnpm podman poetry systemctl terraform uv "
    "yarn"
)
_RUNNING_SUBCOMMANDS = _names("compose dlx exec pip run tool x")


def matches_wildcards(pattern: str, text: str) -> bool:
    """`*` matches any text. Takes linear time for each piece of the pattern."""
    first, *rest = pattern.split("*")
    if not rest:
        return text == first
    at, end = len(first), len(text) - len(rest[-1])
    if end < at or not (text.startswith(first) and text.endswith(rest[-1])):
        return False
    for piece in rest[:-1]:
        if (at := text.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return True


def matches_command(pattern: str, command: str) -> bool:
    if pattern.endswith(": *") and matches_command(f"{pattern[:-2]}*", command):
        return True
    if pattern.endswith((":*", " *")):
        prefix = pattern[:-2].rstrip()
        return matches_wildcards(prefix, command) or matches_wildcards(f"{prefix} *", command)
    return matches_wildcards(pattern, command)


def normalize_spaces(text: str) -> str:
    return re.sub(r"(?:\s|\\\n)+", " ", text)


@dataclass
class PossibleEffects:
    """What `deny` and `ask` rules are compared with. It errs towards listing too much."""

    commands: set[str] = field(default_factory=set)
    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)
    entered: list[Word] = field(default_factory=list)  # The targets of `cd`.
    is_complete: bool = True
    _reread: int = 0

    def add_script(self, script: str, depth: int = 0) -> None:
        line = split_command_line(script)
        self.commands.add(normalize_spaces(script).strip())  # For a rule that holds an operator.
        self.reads += line.reads
        self.writes += line.writes
        self.is_complete &= line.is_complete
        for words in line.commands:
            self.commands.update(spellings(words))
            start = next((n for n, w in enumerate(words) if not ASSIGNMENT.match(w.text)), None)
            self.is_complete &= not any(map(_holds_quoted_command, words[:start]))
            if start is not None:
                self.is_complete &= _has_known_program(words[start:])
                for command in self._wrapped(words[start:]):
                    self._add_command(command, depth)

    def _wrapped(self, words: list[Word]) -> Iterator[list[Word]]:
        yield words
        name, texts = _name(words[0]), [word.text for word in words]
        if name == "find":
            starts = [n + 1 for n, text in enumerate(texts[:-1]) if re.match("-exec|-ok", text)]
        elif name in _WITH_SUBCOMMANDS and texts[1:2] in (["run"], ["exec"]):
            starts = list(range(2, len(words)))
        elif name in _WRAPPERS and texts[:2] != ["command", "-v"]:
            is_word_list = name == "for" and texts[2:3] == ["in"]
            starts = [] if is_word_list else list(range(1, len(words)))
        else:
            return
        self.is_complete &= len(starts) <= MAX_WRAPPED_WORDS
        for start in starts[:MAX_WRAPPED_WORDS]:
            if not self._may_reread(sum(len(text) + 1 for text in texts[start:])):
                return
            yield words[start:]

    def _may_reread(self, characters: int) -> bool:
        self._reread += characters
        self.is_complete &= self._reread <= MAX_REREAD_CHARACTERS
        return self._reread <= MAX_REREAD_CHARACTERS

    def _add_command(self, words: list[Word], depth: int) -> None:
        name, arguments = _name(words[0]), [word.text for word in words[1:]]
        self.commands.update(spellings(words))
        self.commands.add(" ".join([name, *arguments]))
        if name == "git":
            at = 0
            while at < len(arguments) and arguments[at].startswith("-"):
                at += 2 if arguments[at] in _GIT_OPTIONS_WITH_VALUE else 1
            self.commands.add(" ".join([name, *arguments[at:]]))
            if _GIT_READERS.intersection(arguments[at : at + 1]):  # A file may be REVISION:PATH.
                named = (word for word in words[at + 2 :] if not word.text.startswith(("-", ":!")))
                self.reads += (word._replace(text=word.text.split(":", 1)[-1]) for word in named)
        if _takes_variable_names(words):
            self.is_complete &= not any(map(_holds_quoted_command, words[1:]))
        self._add_files(name, words[1:])
        self._add_scripts(name, words[1:], depth)

    def _add_files(self, name: str, arguments: list[Word]) -> None:
        operands = [word for word in arguments if word.text and not word.text.startswith("-")]
        is_in_place = any(re.match(r"-[a-zA-Z0]*i|--in-place", word.text) for word in arguments)
        if name in _READERS:
            self.reads += operands
        if name in _WRITERS or (name in ("sed", "perl") and is_in_place):
            self.writes += operands
        elif name in _COPIERS:
            self.writes += operands[-1:]
        elif name in ("cd", "pushd"):
            self.entered += operands[:1] or [Word("~", "~")]
        elif name == "dd":
            for prefix, files in (("if=", self.reads), ("of=", self.writes)):
                files += (w._replace(text=w.text[3:]) for w in operands if w.text[:3] == prefix)

    def _add_scripts(self, name: str, arguments: list[Word], depth: int) -> None:
        """The commands that are given to this one as text."""
        texts, scripts = [word.text for word in arguments], []
        if name == "eval":
            scripts = [Word(" ".join(texts), "", any(word.has_expansion for word in arguments))]
        elif name == "trap":
            # What is expanded here is nearly always a path, as in `trap "rm $file" EXIT`.
            scripts = [Word(text, "") for text in texts if text[:1] != "-"][:1]
        elif name == "alias":
            scripts = [word._replace(text=word.text.partition("=")[2]) for word in arguments]
        elif name in ("parallel", "watch"):
            scripts = [word for word in arguments if " " in word.text]
        elif name in _WITH_SCRIPT_OPTION:
            for n, word in enumerate(arguments):
                found = _SCRIPT_OPTION.fullmatch(word.text)
                if found and (name != "env" or re.match("-[a-z]*S|--split", word.text)):
                    scripts += [word._replace(text=found[1]), *arguments[n + 1 : n + 2]]
        elif name in (*_SHELLS, "source", ".") and texts not in (["--version"], ["--help"]):
            flags, operand = _shell_arguments(arguments)
            if operand and "c" in flags:
                scripts = [operand]
            elif operand is None:
                self.is_complete &= name not in _SHELLS  # It reads its script from stdin.
            elif "s" in flags or operand.source.startswith("<(") or _is_stream(operand.text):
                self.is_complete = False
        for script in scripts:
            self.is_complete &= not script.has_expansion  # A variable's value may hold commands.
            self._add_inner_script(script.text, depth)

    def _add_inner_script(self, script: str, depth: int) -> None:
        if depth >= MAX_SCRIPT_DEPTH or not self._may_reread(len(script)):
            self.is_complete = False
        elif normalize_spaces(script).strip():
            self.add_script(script, depth + 1)


def _has_known_program(words: list[Word]) -> bool:
    """Behind a wrapper, the program is the first word that is no option, variable or number."""
    for word in words:
        is_prefix = word.text[:1] in "-0123456789" or ASSIGNMENT.match(word.text)
        if word is words[0] or not is_prefix:
            if not word.is_literal and re.search(r"[$*?[{}]", _name(word)):
                return False
            if _name(word) not in _WRAPPERS or word.text == "for":
                break
    return True


def _shell_arguments(arguments: Sequence[Word]) -> tuple[str, Word | None]:
    """The letters of a shell's options, and its script or the file that holds it."""
    flags, is_value = "", False
    for word in arguments:
        if not is_value and not word.text.startswith(("-", "+")):
            return flags, word
        flags += "" if is_value or word.text.startswith("--") else word.text
        is_value = bool(re.fullmatch(r"[-+][a-z]*[oO]|--rcfile|--init-file", word.text))
    return flags, None


def _is_stream(path: str) -> bool:
    return os.path.normpath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def _takes_variable_names(words: Sequence[Word]) -> bool:
    name = _name(words[0])
    has_option = any(word.text.startswith("-v") for word in words[1:])
    return name in _TAKE_VARIABLE_NAMES or (name in ("printf", "test", "[") and has_option)


def _holds_quoted_command(word: Word) -> bool:
    """As in `'a[$(rm x)]'`, which bash runs when it uses the text as a name or a number."""
    text = word.text.replace("$(...)", "")  # Those are real substitutions, and are listed.
    subscript = "".join(re.split(r"\[|=\(", text, maxsplit=1)[1:])
    return "$(" in subscript or "`" in subscript


def possible_effects(script: str) -> PossibleEffects:
    effects = PossibleEffects()
    effects.add_script(script)
    return effects


def contains_any(script: str, patterns: Sequence[str]) -> bool:
    """For `approval.patterns`, each of which may match any part of a command."""
    texts = [normalize_spaces(script), *(f"{one} " for one in possible_effects(script).commands)]
    wanted = [f"*{normalize_spaces(pattern)}*" for pattern in patterns if pattern]
    return any(matches_wildcards(pattern, text) for pattern in wanted for text in texts)


def spellings(words: Sequence[Word]) -> tuple[str, str]:
    """A command as it was written, and with only the quotes that keep its words apart."""
    unquoted = (w.text if re.fullmatch(r"\S+", w.text) else shlex.quote(w.text) for w in words)
    return " ".join(word.source for word in words), " ".join(unquoted)


def plain_commands(line: CommandLine) -> list[list[Word]] | None:
    """What `allow` rules must cover, without harmless wrappers. None if no pattern may allow it."""
    commands = [_unwrapped(words) for words in line.commands]
    if not line.is_plain or not commands or not all(map(_is_predictable, commands)):
        return None
    names = {_name(words[0]) for words in commands}
    opens_relative = any(not word.text.startswith("/") for word in (*line.reads, *line.writes))
    # git runs programs that the settings of the other folder name.
    if names & {"cd", "pushd", "popd"} and ("git" in names or opens_relative):
        return None
    return commands


def _unwrapped(words: list[Word]) -> list[Word]:
    at = 0
    while at < len(words) - 1 and (found := ASSIGNMENT.match(words[at].source)):
        if found[0][:-1] not in _HARMLESS_VARIABLES:
            break
        at += 1
    more: list[Word] = []
    while found := _HARMLESS_WRAPPER.match(" ".join(w.source for w in words[at : at + 8])):
        following = at + found[0].count(" ")
        if words[following].text.startswith("-") or ASSIGNMENT.match(words[following].source):
            break
        if words[at].text == "xargs":  # It adds arguments, so an exact rule must not match.
            more = [Word("*", "*")]
        at = following
    return words[at:] + more


def _is_predictable(words: list[Word]) -> bool:
    # A pattern that starts with a wildcard may expand to a file that is named like an option.
    patterns = (word.text for word in words if word.has_wildcard)
    is_program = words[0].is_literal and not ASSIGNMENT.match(words[0].text)
    if _takes_variable_names(words):
        # `printf -v` can build such a name, or set PATH.
        has_subscript = any(re.search(r"[\[(`]", word.text) for word in words[1:])
        is_program &= not has_subscript and _name(words[0]) != "printf"
    return is_program and not any(text[0] in "*?[-" for text in patterns)


def suggested_pattern(words: Sequence[Word]) -> str | None:
    """The narrowest pattern that is likely to match the next command of this kind."""
    name, texts = _name(words[0]), [word.text for word in words]
    length = 1
    if re.fullmatch(r"python[\d.]*", name):
        length = 3 if texts[1:2] == ["-m"] and texts[2:3] != ["pip"] else 0
    elif name in _WITH_SUBCOMMANDS:
        length = 3 if _RUNNING_SUBCOMMANDS.intersection(texts[1:2]) else 2
    prefix = texts[:length]
    is_runner = name in ("docker", "kubectl", "podman") and length == 3
    is_potent = is_runner or any(
        word in _POTENT | _SHELLS | _WRAPPERS or word.startswith("python")
        for word in (*([] if "-m" in prefix else [name]), *prefix[2:])
    )
    is_simple = all(re.fullmatch(r"-m|[\w./][\w./:+-]*", text) for text in prefix)
    if length and len(prefix) == length and is_simple and not is_potent:
        return f"{' '.join(prefix)}:*"
    exact = spellings(words)[0]
    return None if "*" in exact or "\n" in exact else exact


def _name(program: Word) -> str:
    return program.text.rpartition("/")[2]
