"""Collects what a migration changed, dropped or could not translate."""

import textwrap


class Report:
    def __init__(self) -> None:
        self._sections: dict[str, dict[str, dict[str, None]]] = {
            "Changed": {},
            "Dropped": {},
            "Not translated": {},
        }

    def _add(self, section: str, subject: str, reason: str) -> None:
        self._sections[section].setdefault(reason, {})[subject] = None

    def changed(self, subject: str, reason: str) -> None:
        self._add("Changed", subject, reason)

    def dropped(self, subject: str, reason: str) -> None:
        self._add("Dropped", subject, reason)

    def untranslated(self, subject: str, reason: str) -> None:
        self._add("Not translated", subject, reason)

    def __str__(self) -> str:
        lines = []
        for section, reasons in self._sections.items():
            lines += [f"\n{section}:"] if reasons else []
            for reason, subjects in reasons.items():
                text, *quoted = f"{', '.join(subjects)}: {reason}".split("\n")
                lines += textwrap.wrap(
                    text,
                    100,
                    initial_indent="  - ",
                    subsequent_indent="    ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
                lines += [f"  {line}" for line in quoted]
        return "\n".join(lines)
