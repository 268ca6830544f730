"""Tracks which shared object each static library has gone into.

Operators and device back ends register themselves as their library is loaded. Code that is
linked into two libraries of one process would do so twice.
"""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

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

PartInfo = provider(
    doc = "A `torch_cc_library`. Its C++ and its CUDA code are two static libraries.",
    fields = {
        "cuda_half": "The label that owns the second.",
        "device_parts": "The `device_link` of each group of objects that has one.",
    },
)

UsesTorchInfo = provider(doc = "Marks torch's own libraries.", fields = [])

_ReachInfo = provider(
    doc = "The same for any target.",
    fields = {
        "absorbed": "As in ClosureInfo.",
        "for_cpu": "A depset of the owners of linker inputs that code other than a part's CUDA needs.",
        "for_cuda": "A depset of those that a part's CUDA code is, or needs.",
        "parts": "A depset of the `PartInfo`s beneath it, up to any shared object.",
        "linked_users": "Those of `torch_users` that some shared object holds.",
        "torch_users": "A depset of the labels of plain libraries that depend on torch.",
        "uses_torch": "Whether the target does.",
    },
)

_EDGES = ["cuda_deps", "deps", "implementation_deps"]

def _reach_impl(target, ctx):
    if ClosureInfo in target:
        own = target[ClosureInfo]
        passed_on = target[CcInfo].linking_context.linker_inputs.to_list() if CcInfo in target else []
        return [_ReachInfo(
            absorbed = own.absorbed,
            for_cpu = depset([item.owner for item in passed_on]),
            for_cuda = depset(),
            linked_users = own.torch_users,
            parts = depset(),
            torch_users = own.torch_users,
            uses_torch = True,
        )]
    parts = [target[PartInfo]] if PartInfo in target else []
    cpu_deps = _reached(ctx.rule.attr, "deps") + _reached(ctx.rule.attr, "implementation_deps")
    cuda_deps = _reached(ctx.rule.attr, "cuda_deps") if parts else []
    deps = cpu_deps + cuda_deps
    uses_torch = UsesTorchInfo in target or any([dep.uses_torch for dep in deps])
    return [_ReachInfo(
        absorbed = depset(transitive = [dep.absorbed for dep in deps]),
        for_cpu = depset([target.label], transitive = [dep.for_cpu for dep in cpu_deps]),
        for_cuda = depset([part.cuda_half for part in parts], transitive = [dep.for_cuda for dep in deps] + [dep.for_cpu for dep in cuda_deps]),
        linked_users = depset(transitive = [dep.linked_users for dep in deps]),
        parts = depset(parts, transitive = [dep.parts for dep in deps]),
        torch_users = depset([target.label] if uses_torch else [], transitive = [dep.torch_users for dep in deps]),
        uses_torch = uses_torch,
    )]

def _reached(attr, name):
    value = getattr(attr, name, [])
    return [dep[_ReachInfo] for dep in value if _ReachInfo in dep] if type(value) == "list" else []

reach = aspect(implementation = _reach_impl, attr_aspects = _EDGES)

def torch_users(deps):
    """For each plain library under `deps` that uses torch, whether no shared object holds it yet."""
    users = depset(transitive = [dep[_ReachInfo].torch_users for dep in deps])
    linked = depset(transitive = [dep[_ReachInfo].linked_users for dep in deps])
    return {label: True for label in users.to_list()} | {label: False for label in linked.to_list()}

def only_for_cuda(deps):
    """The owners of the linker inputs under `deps` that only parts' CUDA code needs, as keys."""
    for_cpu = {label: None for label in depset(transitive = [dep[_ReachInfo].for_cpu for dep in deps]).to_list()}
    for_cuda = depset(transitive = [dep[_ReachInfo].for_cuda for dep in deps])
    return {label: None for label in for_cuda.to_list() if label not in for_cpu}

def unlinked_device_parts(deps, left_out):
    """The relocatable device code of the parts under `deps` that no shared object holds yet."""
    linked = dict(depset(transitive = [dep[_ReachInfo].absorbed for dep in deps]).to_list()) | left_out
    parts = depset(transitive = [dep[_ReachInfo].parts for dep in deps]).to_list()
    return [device_part for part in parts if part.cuda_half not in linked for device_part in part.device_parts]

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
                      "Make it a torch_cpu_library or a part of one, and reach it through that library only.") % (label, static, homes[static], home))
    return homes
