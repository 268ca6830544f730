"""Proves that a graph keeps the rows of a batch apart. The batcher and pipelines both ask it."""

import json

from fatwood import _C
from fatwood._passes.analysis import Draft


def with_proof(draft: Draft) -> Draft:
    """An inference graph, with what the batcher needs to know among its settings."""
    if "rows" in draft.json["settings"]:
        return draft
    from fatwood._rows import proof  # It imports sympy, which takes a while.

    found = proof.prove(draft)
    settings = draft.json["settings"] | ({"rows": found} if found else {})
    return Draft(draft.json | {"settings": settings}, draft.tensors)


def _drafts(stored: _C.StoredProgram) -> list[Draft]:
    return [Draft(json.loads(part.text()), part.tensors()) for part in stored.graphs()]


def proofs_of(stored: _C.StoredProgram) -> list[str]:
    """One for each graph, as JSON. A file from an older release has none, so they are made now."""
    return [json.dumps(with_proof(x).json["settings"].get("rows")) for x in _drafts(stored)]


def proven(stored: _C.StoredProgram) -> _C.StoredProgram:
    """The same program, with a proof in each graph that has a batch size."""
    drafts = _drafts(stored)
    proved = list(map(with_proof, drafts))
    if [draft.json["settings"] for draft in drafts] == [draft.json["settings"] for draft in proved]:
        return stored
    return stored.with_graphs([draft.text() for draft in proved])
