"""A profiler that is cheap enough to leave on. docs/profiler.md is the guide.

with fatwood.profiler.profile() as p:
    with fatwood.profiler.span("step"):
        ...
print(p.summary())
p.export("trace.pftrace")
"""

from fatwood._C import mark
from fatwood.profiler._merge import merge
from fatwood.profiler._profile import NodeTotals, Profile, Snapshot, Totals, profile
from fatwood.profiler._span import span

__all__ = ["NodeTotals", "Profile", "Snapshot", "Totals", "mark", "merge", "profile", "span"]
