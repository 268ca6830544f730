"""The command line that both suites have."""

import argparse
import fnmatch
import itertools
import os
import resource
import textwrap
from pathlib import Path

from tests.differential import isolation, report
from tests.differential.outcomes import Outcome


def parser(description, subjects, columns):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("names", nargs="*", help=f"of {subjects}, with * for any text; default: all")
    made.add_argument("--columns", nargs="+", choices=columns, default=columns, metavar="COLUMN")
    made.add_argument("--seed", type=int, default=0)
    made.add_argument("--portable", action="store_true", help="capture with portable=True")
    made.add_argument("--verbose", action="store_true", help="print each refusal too")
    made.add_argument("--write-docs", action="store_true", help="put the counts in coverage.md")
    return made


def parse(parser, known):
    """The options, and the names that they choose among `known`."""
    options = parser.parse_args()
    changed = {name for name, value in vars(options).items() if value != parser.get_default(name)}
    changed -= {"names", "portable", "verbose", "write_docs"}
    if options.write_docs and (options.names or changed):
        parser.error(
            "The docs hold the whole run. --write-docs takes only --portable and --verbose."
        )
    for pattern in options.names:
        if not fnmatch.filter(known, pattern):
            parser.error(f"Nothing is named {pattern}. The names are {', '.join(known)}.")
    patterns = options.names or ["*"]
    return options, [name for name in known if any(fnmatch.fnmatch(name, p) for p in patterns)]


def run(checks, options, subjects, patience, versions):
    """Prints results as they come, and returns the exit code."""
    checks = [check for check in checks if check.column in options.columns]
    rows = []
    shown = Outcome.refused if options.verbose else Outcome.wrong
    finished = isolation.run(checks, patience)
    for subject, group in itertools.groupby(finished, lambda pair: pair[0].subject):
        own = list(report.rows_of(group))
        print(report.line(subject, own), flush=True)
        for row in own:
            if row.result.outcome >= shown:
                print(textwrap.indent(str(row), "    "), flush=True)
        rows += own

    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    columns = [column for column in options.columns if any(row.column == column for row in rows)]
    summary = (report.portable_summary if options.portable else report.summary)(
        rows, columns, subjects
    )
    summary = f"With {versions}, in {seconds / 60:.1f} minutes of one core:\n\n{summary}"
    print(f"\n{summary}")
    if options.write_docs:
        page = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."), "docs", "coverage.md")
        report.rewrite(page, "portable " * options.portable + subjects, summary)
    if failed := dict.fromkeys(row.subject for row in rows if row.result.outcome >= Outcome.wrong):
        print("Wrong or crashed:", *failed)
    return 1 if failed or not rows else 0
