"""The program on a pseudo-terminal of its own."""

import fcntl
import os
import pty
import select
import termios


class OnTerminal:
    def __init__(self, program, *args, **options):
        self._master, end = pty.openpty()
        self._unread = b""
        self.child = program.start(
            *args,
            **dict.fromkeys(("stdin", "stdout", "stderr"), end),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(end)

    def __enter__(self):
        return self

    def __exit__(self, kind, *error):
        if not kind:
            self.child.wait(60)
        os.close(self._master)

    def type(self, text):
        os.write(self._master, text.encode())

    def read_until(self, text):
        """What was shown up to and with `text`."""
        while text.encode() not in self._unread:
            assert select.select([self._master], [], [], 60)[0], self._unread
            self._unread += os.read(self._master, 65536)
        before, found, self._unread = self._unread.partition(text.encode())
        return (before + found).decode()
