"""Edits bitcode through LLVM's C interface, in the library that clang itself runs on."""

import ctypes
import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

_EXTERNAL, _AVAILABLE_EXTERNALLY, _LINK_ONCE_ODR = 0, 1, 3  # Of the enum LLVMLinkage.
_WHOLE_FUNCTION = -1  # The index of an attribute that is no parameter's.


class _Reference(ctypes.c_void_p):
    """ctypes would turn a plain pointer into an int, and pass that on in 32 bits."""


class Module:
    """A file of bitcode. Its memory is freed when the process ends."""

    def __init__(self, clang: str, path: str) -> None:
        (library,) = glob.glob(f"{glob.escape(os.path.dirname(clang))}/../lib/libLLVM.so.*")
        self._library = ctypes.CDLL(library)
        buffer, message, self._module = _Reference(), ctypes.c_char_p(), _Reference()
        failed = self._library.LLVMCreateMemoryBufferWithContentsOfFile(
            os.fsencode(path), ctypes.byref(buffer), ctypes.byref(message)
        ) or self._library.LLVMParseBitcodeInContext2(
            self._get("ContextCreate"), buffer, ctypes.byref(self._module)
        )
        if failed:
            raise OSError(f"cannot read the bitcode in {path}")

    def _get(self, name: str, *arguments: Any) -> Any:
        function = getattr(self._library, f"LLVM{name}")
        function.restype = _Reference
        return function(*arguments)

    def _values(self, kind: str) -> Iterator[_Reference]:
        value = self._get(f"GetFirst{kind}", self._module)
        while value:
            yield value
            value = self._get(f"GetNext{kind}", value)

    def drop_bodies(self, names: Collection[str]) -> int:
        """Leaves only declarations of the inline functions among `names`. Returns how many."""
        llvm = self._library
        named = (self._get("GetNamedFunction", self._module, name.encode()) for name in names)
        dropped = [f for f in named if f and llvm.LLVMGetLinkage(f) == _LINK_ONCE_ODR]
        # The interface can drop a body only by a pass, which takes all that have this linkage.
        spared = [
            value
            for kind in ("Function", "Global")
            for value in self._values(kind)
            if llvm.LLVMGetLinkage(value) == _AVAILABLE_EXTERNALLY
        ]
        for value in spared:
            llvm.LLVMSetLinkage(value, _EXTERNAL)
        for function in dropped:
            llvm.LLVMSetComdat(function, None)
            llvm.LLVMSetLinkage(function, _AVAILABLE_EXTERNALLY)
        self._run("elim-avail-extern")
        for value in spared:
            llvm.LLVMSetLinkage(value, _AVAILABLE_EXTERNALLY)
        self._run("globaldce")
        return len(dropped)

    def add_attributes(self, pattern: re.Pattern[bytes], attributes: Sequence[str]) -> None:
        """Gives them to the defined functions whose names match, unless those must be inlined."""
        llvm, context = self._library, self._get("GetModuleContext", self._module)
        llvm.LLVMGetValueName2.restype = ctypes.c_char_p
        always, *kinds = (
            llvm.LLVMGetEnumAttributeKindForName(name.encode(), ctypes.c_size_t(len(name)))
            for name in ("alwaysinline", *attributes)
        )
        for function in self._values("Function"):
            name = llvm.LLVMGetValueName2(function, ctypes.byref(ctypes.c_size_t()))
            if not pattern.search(name) or llvm.LLVMIsDeclaration(function):
                continue
            if not self._get("GetEnumAttributeAtIndex", function, _WHOLE_FUNCTION, always):
                for kind in kinds:
                    value = self._get("CreateEnumAttribute", context, kind, ctypes.c_uint64())
                    llvm.LLVMAddAttributeAtIndex(function, _WHOLE_FUNCTION, value)

    def _run(self, passes: str) -> None:
        options = self._get("CreatePassBuilderOptions")
        if self._get("RunPasses", self._module, passes.encode(), None, options):
            raise OSError(f"LLVM cannot run {passes}")

    def save(self, path: str) -> None:
        if self._library.LLVMWriteBitcodeToFile(self._module, os.fsencode(path)):
            raise OSError(f"cannot write {path}")
