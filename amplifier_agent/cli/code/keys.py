"""The keys that differ from prompt_toolkit's Emacs defaults."""

import os
import re
import select
import signal
from typing import TYPE_CHECKING

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from wcwidth import grapheme_boundary_before, iter_graphemes

from amplifier_agent.cli.code.attachments import pasted_image
from amplifier_agent.core.text import well_formed

if TYPE_CHECKING:
    from amplifier_agent.cli.code.terminal import Terminal

_SHIFT_ENTER = ("\x1b[13;2u", "\x1b[27;2;13~")  # As kitty and as xterm send it.


def key_bindings(terminal: "Terminal", completer: Completer) -> KeyBindings:
    ANSI_SEQUENCES.update(dict.fromkeys(_SHIFT_ENTER, (Keys.Escape, Keys.ControlM)))
    bindings, buffer = KeyBindings(), terminal.buffer
    editing = has_focus(buffer)  # And not searching the history.
    picking = editing & Condition(lambda: terminal.is_picking)
    has_typed_ahead = bool(select.select([0], [], [], 0)[0])

    def is_unmarked_paste(event: KeyPressEvent) -> bool:
        """Some terminals do not mark pastes, but nobody types on within the same instant."""
        if has_typed_ahead and event.app.render_counter <= 1:  # These came at no known speed.
            return False
        following = event.key_processor.input_queue
        return bool(following) and following[0].key != Keys.ControlD

    @bindings.add("enter", filter=editing)
    @bindings.add("c-j", filter=editing)
    def enter(event: KeyPressEvent) -> None:
        previous = [press.key for press in event.previous_key_sequence]
        completion = buffer.complete_state and buffer.complete_state.current_completion
        if is_unmarked_paste(event):
            if (event.data, event.key_processor.input_queue[0].data) != ("\r", "\n"):
                buffer.insert_text("\n")
        elif completion and completion.text.startswith("@"):
            buffer.complete_state = None
        elif buffer.document.char_before_cursor == "\\" and previous != [Keys.BracketedPaste]:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            terminal.submit()

    @bindings.add("escape", "enter", filter=editing)
    @bindings.add("escape", "c-j", filter=editing)
    def new_line(event: KeyPressEvent) -> None:
        buffer.insert_text("\n")

    @bindings.add(Keys.BracketedPaste, filter=editing)
    def paste(event: KeyPressEvent) -> None:
        text = well_formed(re.sub(r"\r\n?", "\n", event.data))
        if buffer.text.startswith("!") or not (mention := pasted_image(text)):
            buffer.insert_text(text)
        else:
            gap = " " if buffer.document.text_before_cursor[-1:].strip() else ""
            buffer.insert_text(f"{gap}{mention} ")

    @bindings.add("tab", filter=editing)
    def complete(event: KeyPressEvent) -> None:
        state = buffer.complete_state
        if is_unmarked_paste(event):
            buffer.insert_text("\t")
        elif state and state.current_completion:
            buffer.complete_next()
        elif len(found := list(completer.get_completions(buffer.document, CompleteEvent()))) == 1:
            buffer.apply_completion(found[0])
        elif state:
            buffer.complete_next()
        elif found:
            buffer.start_completion(select_first=True)

    @bindings.add("escape", filter=editing)
    def escape(event: KeyPressEvent) -> None:
        if buffer.complete_state:
            buffer.cancel_completion()
        else:
            terminal.interrupt()

    @bindings.add("c-c", filter=editing)
    def control_c(event: KeyPressEvent) -> None:
        if not terminal.is_idle:
            terminal.interrupt()
        elif buffer.text:
            buffer.reset()
        else:
            terminal.leave()

    @bindings.add("c-d", filter=editing)
    @bindings.add("delete", filter=editing)
    def delete(event: KeyPressEvent) -> None:
        if buffer.text:
            buffer.delete(length_ahead())
        elif event.data == "\x04":
            terminal.leave()

    def length_ahead() -> int:
        return len(next(iter_graphemes(buffer.text, buffer.cursor_position), ""))

    def length_behind() -> int:
        position = buffer.cursor_position
        return position - grapheme_boundary_before(buffer.text, position)

    @bindings.add("backspace", filter=editing)
    def backspace(event: KeyPressEvent) -> None:
        buffer.delete_before_cursor(length_behind())

    @bindings.add("left", filter=editing)
    @bindings.add("c-b", filter=editing)
    def left(event: KeyPressEvent) -> None:
        buffer.cursor_position -= length_behind()

    @bindings.add("right", filter=editing)
    @bindings.add("c-f", filter=editing)
    def right(event: KeyPressEvent) -> None:
        buffer.cursor_position += length_ahead()

    @bindings.add("c-g", filter=editing)
    async def open_editor(event: KeyPressEvent) -> None:
        terminal.is_in_editor = True
        try:
            await buffer.open_in_editor()
        finally:
            terminal.is_in_editor = False

    bindings.add("up", filter=picking)(lambda event: terminal.move_selection(-1))
    bindings.add("down", filter=picking)(lambda event: terminal.move_selection(1))
    bindings.add("c-o")(lambda event: terminal.view.show_latest_output())
    bindings.add("c-z")(lambda event: run_in_terminal(_suspend))
    return bindings


def _suspend() -> None:
    """Stop the process group, and return only once it has been continued.

    Another thread may take the group's signal a moment later, so this thread gets its own.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
    signal.raise_signal(signal.SIGTSTP)
    os.killpg(0, signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
