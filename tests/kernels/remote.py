"""Stands for libcaller.so where the kernels are another platform's. server.cpp is the other end."""

import ctypes
import struct
import subprocess


class Library:
    def __init__(self, command):
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._held = None

    def __getattr__(self, name):
        """Any function that has no result."""
        return lambda *arguments: self._send(name, *arguments)

    def _send(self, name, *arguments):
        parts = [name.encode()]
        parts += [struct.pack("q", x) if isinstance(x, int) else bytes(x) for x in arguments]
        self._server.stdin.write(struct.pack("Q", len(parts)))
        for part in parts:
            self._server.stdin.writelines([struct.pack("Q", len(part)), part])

    def _size(self):
        word = self._server.stdout.read(8)
        assert word, f"The kernels' process has ended, with status {self._server.wait()}."
        return struct.unpack("Q", word)[0]

    def _ask(self, name, *arguments):
        self._send(name, *arguments)
        self._server.stdin.flush()
        return [self._server.stdout.read(self._size()) for _ in range(self._size())]

    def instruction_set(self):
        return int(*self._ask("instruction_set"))

    def arm_dots(self):
        return int(*self._ask("arm_dots"))

    def rows(self):
        return self._ask("rows")[0]

    def push_tensor(self, address, size, *rest):
        self._send("push_tensor", address, ctypes.string_at(address, size.value), *rest)

    def call(self, *arguments):
        outcome, *copies = self._ask("call", *arguments)
        for address, contents in zip(copies[::2], copies[1::2], strict=True):
            ctypes.memmove(*struct.unpack("Q", address), contents, len(contents))
        return outcome

    def result_tensor(self, index, words):
        if not (answer := self._ask("result_tensor", index)):
            return None
        name, given, shared, contents = answer
        ctypes.memmove(words, given, len(given))
        self._held = ctypes.create_string_buffer(contents)
        words[0] = struct.unpack("Q", shared)[0] if shared else ctypes.addressof(self._held)
        return name

    def result_number(self, index):
        return struct.unpack("d", *self._ask("result_number", index))[0]
