"""The full terminal: a live area around the input, below the terminal's normal scrollback.

prompt_toolkit runs on a thread of its own, so that the main thread keeps the signals and can
block in a turn. Other threads only change state under the lock and ask for a redraw.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.data_structures import Size
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.layout import Dimension, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.containers import AnyContainer, ConditionalContainer
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from amplifier_agent.cli.code.console import Console
from amplifier_agent.cli.code.history import PromptHistory
from amplifier_agent.cli.code.keys import key_bindings
from amplifier_agent.cli.code.screen import PROMPT, Screen
from amplifier_agent.cli.code.styled import wrap
from amplifier_agent.core.cancel import CancelToken

if TYPE_CHECKING:
    from amplifier_agent.cli.code.conversation_view import ConversationView
    from amplifier_agent.cli.code.markdown import MarkdownStream

BELL_SECONDS = 10
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_PICKER_ROWS = 8
_ANSWER_PROMPT = "   > "
_STYLE = {
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default bold reverse",
    "completion-menu.meta.completion": "bg:default fg:default",
    "completion-menu.meta.completion.current": "bg:default fg:default",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


class _Question:
    """With `options` it is a picker, and the input filters them."""

    def __init__(self, text: str, is_answer: Callable[[str], bool], options: Sequence[str]) -> None:
        self.text = text
        self.is_answer = is_answer
        self.options = options
        self.selected = 0  # Among the options that match.
        self.has_focus = False  # Not until the message that was being written is out of the way.
        self.answer: str | None = None  # For a picker, the option's index.

    def matches(self, typed: str) -> list[int]:
        words = typed.lower().split()
        return [n for n, text in enumerate(self.options) if all(w in text.lower() for w in words)]


class _FrameOutput(Vt100_Output):
    """Sends a whole frame in one write, so that erasing the live area does not flicker."""

    is_in_frame = False

    def erase_down(self) -> None:
        """From the first column. tmux would keep a screen that is erased whole as history."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")

    def flush(self) -> None:
        if not self.is_in_frame:
            with suppress(OSError):  # The terminal was closed, which the input will report.
                super().flush()


class Terminal(Console):
    view: "ConversationView"
    status: Callable[[], Sequence[str]]

    def __init__(self, screen: Screen, history: PromptHistory, completer: Completer) -> None:
        super().__init__(screen)
        self._changed = threading.Condition()  # Guards the state below.
        self._unprinted: list[str] = []
        self._reply: MarkdownStream | None = None
        self._messages: deque[str | None] = deque()  # None: leave.
        self._question: _Question | None = None
        self._is_idle = True
        self._is_closed = False
        self.is_in_editor = False
        self._work_started = time.monotonic()
        self._above, self._below = "", ""
        self._drawn_columns = screen.size.columns
        self.buffer = Buffer(
            history=history,
            completer=ThreadedCompleter(completer),
            complete_while_typing=Condition(lambda: not self._focused),
            tempfile_suffix=".md",
            multiline=True,
        )
        self._output = _FrameOutput(sys.stdout, self._size, enable_cpr=False)
        self._app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            key_bindings=key_bindings(self, completer),
            color_depth=ColorDepth.DEPTH_4_BIT if screen.has_colour else ColorDepth.DEPTH_1_BIT,
            erase_when_done=True,
            min_redraw_interval=0.03,
            terminal_size_polling_interval=None,
            before_render=self._begin_frame,
            after_render=self._end_frame,
            output=self._output,
        )
        self._app.ttimeoutlen = self._app.timeoutlen = 0.05  # How long Esc waits for more.

    @contextmanager
    def opened(self) -> Iterator[None]:
        started = threading.Event()
        thread = threading.Thread(target=self._run, args=(started,), daemon=True)
        signal.signal(signal.SIGWINCH, lambda number, frame: self._app.invalidate())
        thread.start()
        try:
            started.wait()
            yield
        finally:
            if loop := self._app.loop:
                with suppress(RuntimeError):  # It has just ended by itself.
                    loop.call_soon_threadsafe(lambda: self._app.is_done or self._app.exit())
            thread.join(2)  # It may be waiting for an editor.
            self._is_closed = True
            self.print([])

    def _run(self, started: threading.Event) -> None:
        def start() -> None:
            self._app.create_background_task(self._animate())
            started.set()

        try:
            with suppress(EOFError, OSError):  # The terminal was closed.
                self._app.run(start, set_exception_handler=False, handle_sigint=False)
        finally:
            started.set()
            self.interrupt()
            self.leave()

    # For the REPL.

    def print(self, rows: Sequence[str]) -> None:
        with self._changed:
            self._unprinted += (f"{row}\r\n" for row in rows)
            if self._is_closed:
                self.screen.send(self._take_unprinted())
        self._app.invalidate()

    def add_to_reply(self, text: str) -> None:
        from amplifier_agent.cli.code.markdown import MarkdownStream

        with self._changed:
            self._reply = self._reply or MarkdownStream()
            self.print([self.as_row(row) for row in self._reply.feed(text, self.columns)])

    def end_reply(self) -> None:
        with self._changed:
            reply, self._reply = self._reply, None
            if reply:
                self.print([self.as_row(row) for row in reply.finish(self.columns)])

    def read(self) -> str:
        with self._changed:
            if not self._is_idle and time.monotonic() - self._work_started > BELL_SECONDS:
                self._unprinted.append("\a")
            self._is_idle = not self._messages
            self._app.invalidate()
            self._changed.wait_for(lambda: self._messages)
            if (message := self._messages.popleft()) is None:
                raise EOFError
            self._is_idle, self._work_started = False, time.monotonic()
            self.line()
            self.echo(message)
            return message

    def ask(self, question: str, cancel: CancelToken, is_answer: Callable[[str], bool]) -> str:
        with self._changed:
            self._unprinted.append("\a")
        answer = self._wait_for(_Question(question, is_answer, ()), cancel)
        self.line(f"  {question.partition('?')[0]}? {answer or 'no'}", "dim")
        return answer

    def pick(self, title: str, options: Sequence[str], cancel: CancelToken) -> int | None:
        answer = self._wait_for(_Question(title, bool, options), cancel)
        return int(answer) if answer else None

    def _wait_for(self, question: _Question, cancel: CancelToken) -> str:
        with self._changed:
            self._question = question
            self._app.invalidate()
            try:
                while question.answer is None:
                    cancel.check()
                    self._changed.wait(0.05)
                return question.answer
            finally:
                self._question = None

    # For the keys, on prompt_toolkit's thread.

    @property
    def is_idle(self) -> bool:
        return self._is_idle

    @property
    def is_picking(self) -> bool:
        return bool((question := self._focused) and question.options)

    @property
    def _focused(self) -> _Question | None:
        question = self._question
        return question if question and question.has_focus and question.answer is None else None

    def submit(self) -> None:
        text, question = self.buffer.text.strip(), self._focused
        if question and question.options:
            if matches := question.matches(text):
                self._answer(question, str(matches[question.selected % len(matches)]))
        elif question and question.is_answer(text):
            self._answer(question, text)
        else:
            self.buffer.reset(append_to_history=bool(text))
            # Steering takes the session's locks, whose holders may be waiting for ours.
            if text and not self.steer(text):
                with self._changed:
                    self._messages.append(text)
                    self._changed.notify_all()

    def _answer(self, question: _Question, answer: str) -> None:
        self.buffer.reset()
        with self._changed:
            question.answer = answer
            self._changed.notify_all()

    def move_selection(self, step: int) -> None:
        if question := self._focused:
            question.selected += step

    def interrupt(self) -> None:
        if (question := self._focused) and question.options:
            self._answer(question, "")
        elif cancel := self.cancel:
            cancel.cancel()

    def leave(self) -> None:
        """Once the work in progress has ended. A question is declined."""
        if question := self._focused:
            self._answer(question, "")
            return
        with self._changed:
            self._messages.append(None)
            self._changed.notify_all()

    # Drawing.

    def _size(self) -> Size:
        columns, lines = self.screen.size
        return Size(lines, columns)

    def _layout(self) -> Layout:
        def text(get: Callable[[], str]) -> ConditionalContainer:
            control = FormattedTextControl(lambda: ANSI(get()))
            window = Window(control, wrap_lines=True, dont_extend_height=True)
            return ConditionalContainer(window, Condition(lambda: bool(get())))

        def prefix(line: int, wraps: int) -> ANSI:
            prompt = _ANSWER_PROMPT if self._focused else PROMPT
            shown = " " * len(prompt) if line or wraps else prompt
            return ANSI(self.as_row([(shown, "bold green")]))

        search = SearchToolbar(backward_search_prompt="Search history: ", ignore_case=True)
        editor = Window(
            BufferControl(
                self.buffer,
                [TabsProcessor(char1=" ", char2=" ")],
                search_buffer_control=search.control,
                preview_search=True,
            ),
            height=lambda: Dimension(min=1, max=max(self.screen.size.lines // 2, 1)),
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=prefix,
        )
        parts: list[AnyContainer] = [
            text(lambda: self._above),
            editor,
            search,
            CompletionsMenu(max_height=6),
        ]
        return Layout(HSplit([*parts, text(lambda: self._below)], align=VerticalAlign.TOP), editor)

    async def _animate(self) -> None:
        while True:
            await asyncio.sleep(0.5 if self._is_idle or self._question else 0.1)
            if not self._is_idle or self._status_row() != self._below:
                self._app.invalidate()

    def _begin_frame(self, app: Application[None]) -> None:
        self._output.is_in_frame = True
        self._output.write_raw(self.screen.end_placeholder())
        if (columns := self.screen.size.columns) != self._drawn_columns:
            self._output.cursor_up(self._rows_gained_by_reflow(columns))
            app.renderer.erase()
            self._drawn_columns = columns
        with self._changed:
            if (question := self._question) and not question.has_focus:
                # A search of the history, or an open editor, also holds an unsent message.
                is_writing = self.buffer.text or app.layout.is_searching or self.is_in_editor
                question.has_focus = not is_writing
            if self._unprinted:
                app.renderer.erase()
                self._output.write_raw(self._take_unprinted())
            self._above = "\n".join(self._live_rows()) or " "
            self._below = self._status_row()

    def _end_frame(self, app: Application[None]) -> None:
        self._output.is_in_frame = False
        self._output.flush()

    def _take_unprinted(self) -> str:
        text, self._unprinted = "".join(self._unprinted), []
        return text

    def _rows_gained_by_reflow(self, columns: int) -> int:
        """A narrowed terminal wraps the rows above the cursor, which prompt_toolkit ignores."""
        drawn = self._app.renderer.last_rendered_screen
        if not drawn or "XTERM_VERSION" in os.environ:  # xterm truncates them instead.
            return 0
        cursor = drawn.get_cursor_position(self._app.layout.current_window)
        rows = (drawn.data_buffer[y] for y in range(cursor.y))
        ends = (max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows)
        return sum(x // columns for x in (*ends, cursor.x))

    def _live_rows(self) -> list[str]:
        if self._is_idle and not self._question:
            return []
        rows: list[str] = []
        room = max(self.screen.size.lines - 3 - min(self.buffer.document.line_count, 5), 1)
        if self._reply:
            for row in self._reply.preview(self.columns)[-room:]:  # Code comes unwrapped.
                rows += map(self.as_row, wrap(row, self.columns)[-room:])
        rows += (self.fitted(f"    {line}", "dim") for line in self.view.live_output())
        rows.append("")
        waiting = [*self.view.steering, *filter(None, self._messages)]
        rows += (self.fitted(f"Queued: {text}", "yellow") for text in waiting)
        if (question := self._question) and question.answer is None:
            rows += self._question_rows(question)
        else:
            seconds = time.monotonic() - self._work_started
            frame = _SPINNER[int(seconds * 10) % len(_SPINNER)]
            doing = f"{frame} {self.view.activity} {seconds:.0f}s · Esc interrupts"
            rows.append(self.fitted(doing, "dim"))
        return rows[-room:]

    def _question_rows(self, question: _Question) -> list[str]:
        rows = self.wrapped(f"  {question.text}", "bold yellow")
        if not question.has_focus:
            return rows + self.wrapped(
                "  To answer, first send your message, or clear it with Ctrl-U.", "dim"
            )
        if matches := question.matches(self.buffer.text):
            selected = question.selected % len(matches)
            first = max(selected - _PICKER_ROWS + 1, 0)
            for place, index in enumerate(matches[first : first + _PICKER_ROWS], first):
                mark, style = ("→", "bold cyan") if place == selected else (" ", "")
                rows.append(self.fitted(f"  {mark} {question.options[index]}", style))
        if question.options:
            rows += self.wrapped("  Type to filter. Enter picks, Esc cancels.", "dim")
        return rows

    def _status_row(self) -> str:
        """The first part, which names the model, gives way where there is too little room."""
        model, *others = self.status()
        rest = "".join(f" · {part}" for part in others)
        if len(model + rest) > self.columns:
            model = model.rpartition("/")[2]
        if len(model + rest) > self.columns:
            model = "…" + model[-max(self.columns - len(rest) - 1, 4) :]
        return self.fitted(model + rest, "dim")
