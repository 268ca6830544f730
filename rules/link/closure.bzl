"""Tracks which shared object each static library has gone into.

Operators and device back ends register themselves as their library is loaded. Code that is
linked into two libraries of one process would do so twice.
"""

ClosureInfo = provider(
    doc = "What a shared object and those that it loads hold.",
    fields = {
        "absorbed": "A depset of (static library, the shared object that holds it), as labels.",
        "family": "As in the link rules.",
        "relocatable": "None, or the objects and archives for an rdc dependent to link instead.",
        "sources": "The paths of the files that were compiled for it.",
        "torch_users": "A depset of the plain libraries that use torch and are in it or beneath it.",
    },
)

UsesTorchInfo = provider(doc = "Marks torch's own libraries.", fields = [])

_ReachInfo = provider(
    doc = "The same for any target.",
    fields = {
        "absorbed": "As in ClosureInfo.",
        "linked_users": "Those of `torch_users` that some shared object holds.",
        "torch_users": "A depset of the labels of plain libraries that depend on torch.",
        "uses_torch": "Whether the target does.",
    },
)

_EDGES = ["deps", "implementation_deps"]

def _reach_impl(target, ctx):
    if ClosureInfo in target:
        own = target[ClosureInfo]
        return [_ReachInfo(absorbed = own.absorbed, linked_users = own.torch_users, torch_users = own.torch_users, uses_torch = True)]
    deps = [dep[_ReachInfo] for edge in _EDGES for dep in _targets(ctx.rule.attr, edge) if _ReachInfo in dep]
    uses_torch = UsesTorchInfo in target or any([dep.uses_torch for dep in deps])
    return [_ReachInfo(
        absorbed = depset(transitive = [dep.absorbed for dep in deps]),
        linked_users = depset(transitive = [dep.linked_users for dep in deps]),
        torch_users = depset([target.label] if uses_torch else [], transitive = [dep.torch_users for dep in deps]),
        uses_torch = uses_torch,
    )]

def _targets(attr, name):
    value = getattr(attr, name, [])
    return value if type(value) == "list" else []

reach = aspect(implementation = _reach_impl, attr_aspects = _EDGES)

def torch_users(deps):
    """For each plain library under `deps` that uses torch, whether no shared object holds it yet."""
    users = depset(transitive = [dep[_ReachInfo].torch_users for dep in deps])
    linked = depset(transitive = [dep[_ReachInfo].linked_users for dep in deps])
    return {label: True for label in users.to_list()} | {label: False for label in linked.to_list()}

def absorbed_once(label, deps, replaced = []):
    """Fails if a static library is in two shared objects among `deps`.

    Args:
      label: The target that would load both.
      deps: Targets with the `reach` aspect.
      replaced: Those of `deps` that are linked statically, and so never loaded.

    Returns:
      A dict from each static library's label to its shared object's.
    """
    homes = {}
    for dep in deps:
        for static, shared in dep[_ReachInfo].absorbed.to_list():
            home = label if dep in replaced and shared == dep.label else shared
            if homes.setdefault(static, home) != home:
                fail(("%s: %s would be linked into both %s and %s, and its registrations would run twice. " +
                      "Make it a torch_cpu_library, or reach it through one library only.") % (label, static, homes[static], home))
    return homes
