"""The user's options, and what happens when something cannot be captured."""

import os
import warnings
from dataclasses import dataclass

from fatwood._capture.errors import CaptureError
from fatwood._passes import Passes

MAX_CAPTURES = 32

TOO_MANY_CAPTURES = (
    f"It has been captured {MAX_CAPTURES} times, which is the limit. Something that it reads keeps "
    "changing and cannot be an input of a program, such as a string, a dropout rate or the length "
    "of a loop."
)


@dataclass(frozen=True)
class Options:
    on_failure: str = "warn"
    save_to: str | os.PathLike[str] | None = None
    passes: Passes | None = None

    def __post_init__(self) -> None:
        if self.on_failure not in ("warn", "error"):
            raise ValueError(f"on_failure is {self.on_failure!r}. Use 'warn' or 'error'.")


class Policy:
    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.reason = ""
        self._has_warned = False

    def report(self, reason: str) -> None:
        """If this returns, the caller goes on eagerly."""
        if self.options.on_failure == "error":
            raise CaptureError(reason)
        self.reason = self.reason or reason

    def warn(self, stacklevel: int) -> None:
        """After a call that succeeded. In one that fails, the fault may be the model's own."""
        if self.reason and not self._has_warned:
            self._has_warned = True
            text = f"Fatwood runs part of {self.name} eagerly. {self.reason}"
            warnings.warn(text, stacklevel=stacklevel + 1)
