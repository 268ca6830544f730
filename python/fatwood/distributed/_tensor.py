"""Global tensors, and the ways in and out of them."""

import dataclasses
import weakref
from typing import Any

import torch

from fatwood._internals import eager
from fatwood._internals.eager import tree_leaves
from fatwood.distributed import _dispatch, _job, _layout, _transfer
from fatwood.distributed._layout import ABSENT, BROADCAST, PARTIAL, Layout, Placement
from fatwood.distributed.sbp import Sbp, broadcast

Sbps = Sbp | list[Sbp] | tuple[Sbp, ...]


class GlobalTensor(torch.Tensor):
    """A tensor whose pieces lie on the ranks of a placement. `to_global` makes one.

    It has the whole's shape, and torch's ops and autograd treat it as the whole. Every rank of the
    job makes the same calls on it, in the same order.
    """

    _local: torch.Tensor
    _layout: Layout
    # One count, which its views share. Torch keeps none in inference mode.
    _writes: list[int]
    # If its op's schema makes it a view, and boxing a copy: that count, and what it was.
    _origin: tuple[list[int], int] | None

    def __new__(
        cls, local: torch.Tensor, layout: Layout, strides: Any = None, origin: Any = None
    ) -> "GlobalTensor":
        """Private. The strides are those of the whole, by which torch decides when to copy."""
        self = eager.make_wrapper_subclass(
            cls, layout.shape, strides, dtype=local.dtype, device=local.device
        )
        self._local, self._layout, self._origin = local, layout, origin
        self._writes = [0]
        return self

    def _piece(self) -> torch.Tensor:
        if self._origin and self._origin[0][0] != self._origin[1]:
            raise ValueError(
                "This view of a global tensor is a copy that boxing made, and the tensor has "
                "changed since. Take the view again, or clone it to keep the old values."
            )
        return self._local

    __torch_function__ = eager.no_torch_function

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for each in tree_leaves(args):
            if isinstance(each, cls) and each.requires_grad and each.is_leaf:
                _GradientBoxer.attach(each)
        return _dispatch.run(cls, func, args, kwargs or {})

    @property
    def placement(self) -> Placement:
        return self._layout.placement

    @property
    def sbp(self) -> tuple[Sbp, ...]:
        """One for each axis of the placement."""
        return _layout.sbps_of(self._layout.codes)

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        """`Module.to` assigns this, and torch's own setter would keep the old piece."""
        if not isinstance(other, GlobalTensor):
            raise TypeError("A global tensor's data must be global too. Use `to_global`.")
        eager.set_data(self, other)
        self._local, self._layout, self._origin = other._local, other._layout, other._origin
        self._writes = other._writes

    def to_global(
        self, placement: Placement | None = None, sbp: Sbps | None = None
    ) -> "GlobalTensor":
        """The same values in another layout. What is not given stays as it is."""
        placement = _layout.checked(placement or self.placement)
        _job.check_ranks(placement._flat)
        codes = _layout.codes_of(self.sbp if sbp is None else sbp, placement, self.dim())
        return boxed(self, Layout(self._layout.shape, placement, codes))

    def to_local(self) -> torch.Tensor:
        """This rank's piece, which shares its memory. Outside the placement it is empty.

        Ranks that hold the same piece, or terms of one sum, must give it the same gradient.
        """
        local: torch.Tensor = _Unwrap.apply(self)
        return local

    def _whole(self) -> torch.Tensor:
        everywhere = Placement("cpu", _job.everyone())
        return self.to_global(everywhere, broadcast).to_local()

    def numpy(self, *, force: bool = False) -> Any:
        """A copy of the whole, on every rank of the job."""
        return self._whole().clone().numpy(force=force)

    def tolist(self) -> Any:
        """The whole, on every rank of the job."""
        return self._whole().tolist()

    def to_dtensor(self, device_mesh: Any = None) -> Any:
        """The same values as a DTensor, by default on a mesh of the placement's ranks."""
        from fatwood.distributed import _dtensor

        mesh, layout = _dtensor.mesh_for(self._layout, device_mesh)
        chunked = boxed(self, layout)
        return _dtensor.from_piece(chunked.to_local(), mesh, layout, chunked.stride())

    def __repr__(self) -> str:  # type: ignore[override]
        """It shows this rank's piece, so that one rank can print it without the others."""
        own = self._local if self._layout.piece(_job.rank()) else "nothing"
        return (
            f"GlobalTensor(shape={list(self.shape)}, dtype={self.dtype}, {self.placement}, "
            f"sbp={self.sbp}{', requires_grad=True' * self.requires_grad})\n"
            f"rank {_job.rank()} holds {own}"
        )

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.dim() else repr(self)


def _of_gradient(layout: Layout) -> Layout:
    """Each term of a sum has the whole's gradient."""
    codes = tuple(BROADCAST if code == PARTIAL else code for code in layout.codes)
    return dataclasses.replace(layout, codes=codes)


class _GradientBoxer:
    """A leaf's hook. Its gradient gets its own layout, so that optimizers can work in place."""

    __torch_unserializable__ = True

    def __init__(self, leaf: GlobalTensor) -> None:
        self._leaf = weakref.ref(leaf)

    @classmethod
    def attach(cls, leaf: Any) -> None:
        if not any(isinstance(hook, cls) for hook in eager.gradient_hooks(leaf)):
            leaf.register_hook(cls(leaf))

    def __call__(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        if (leaf := self._leaf()) is None or gradient is None:
            return None
        found = boxed(gradient, _of_gradient(leaf._layout))
        return found.clone() if found._origin else found


def from_dtensor(tensor: Any) -> GlobalTensor:
    """The same values as a global tensor, on the ranks of the DTensor's mesh."""
    from fatwood.distributed import _dtensor  # Importing DTensor takes a second.

    piece, layout = _dtensor.piece_of(tensor)
    return boxed(wrapped(piece, layout), dataclasses.replace(layout, chunked=False))


def boxed(tensor: torch.Tensor, target: Layout) -> GlobalTensor:
    if not isinstance(tensor, GlobalTensor):  # A gradient that autograd made without one.
        tensor = wrapped(tensor, Layout.whole(target.shape, target.placement))
    result: GlobalTensor = tensor if tensor._layout == target else _Box.apply(tensor, target)
    return result


def wrapped(local: torch.Tensor, layout: Layout, equalizes: bool = False) -> GlobalTensor:
    result: GlobalTensor = _Wrap.apply(local, layout, equalizes)
    return result


class _Box(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: GlobalTensor, target: Layout) -> GlobalTensor:
        ctx.source = tensor._layout
        local = _transfer.convert(tensor._piece(), ctx.source, target)
        # Or a write to the result would change the original on only some ranks.
        return GlobalTensor(local.clone() if local is tensor._local else local, target)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return boxed(gradient, _of_gradient(ctx.source)), None


class _Wrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, layout: Layout, equalizes: bool) -> GlobalTensor:
        ctx.layout, ctx.shape = layout, local.shape
        ctx.is_held = layout.piece(_job.rank()) is not None
        local = local.detach() if ctx.is_held else local.new_empty(ABSENT)
        return GlobalTensor(_transfer.equalize(local, layout) if equalizes else local, layout)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        local = boxed(gradient, _of_gradient(ctx.layout)).to_local()
        return local if ctx.is_held else local.new_zeros(ctx.shape), None, None


class _Unwrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: GlobalTensor) -> torch.Tensor:
        ctx.layout = tensor._layout
        return tensor._piece().detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> GlobalTensor:
        return wrapped(gradient, _of_gradient(ctx.layout))


def _layout_of(shapes: dict[int, list[int]], placement: Placement, sbp: Sbps) -> Layout:
    """From the shapes of the pieces, in the placement's order."""
    grid = list(shapes.values())
    codes = _layout.codes_of(sbp, placement, len(grid[0]))
    whole = list(grid[0])
    if all(len(each) == len(whole) for each in grid):
        for dim in {code for code in codes if code >= 0}:
            along = Layout(
                (1 << 62,), placement, tuple(0 if c == dim else BROADCAST for c in codes)
            )
            whole[dim] = sum(shapes[rank][dim] for rank in along.first_holders())
    layout = Layout(tuple(whole), placement, codes)
    wanted = {rank: list(layout.local_shape(rank)) for rank in shapes}
    if shapes != wanted:
        raise ValueError(
            f"The ranks disagree on shapes. By rank, the pieces are {shapes}, and those of "
            f"{layout} are {wanted}. A split is balanced, as by torch.tensor_split."
        )
    return layout


def to_global(local: torch.Tensor | None, placement: Placement, sbp: Sbps) -> GlobalTensor:
    """The tensor whose piece on this rank is `local`. Every rank of the job calls this.

    A rank outside the placement gives any tensor, or None. Along an axis that is broadcast, the
    first rank's values count, and every rank gets the whole gradient.
    """
    if isinstance(local, GlobalTensor):
        return local.to_global(placement, sbp)
    _job.check_ranks(_layout.checked(placement)._flat)
    _job.agree(f"to_global on {placement}", _job.everyone())
    is_plain = type(local) in (torch.Tensor, torch.nn.Parameter)
    is_dense = local is not None and is_plain and local.layout == torch.strided
    if local is None or not is_dense:
        local = torch.empty(ABSENT)
    tracks = local.requires_grad and torch.is_grad_enabled()
    asked = repr(list(sbp) if isinstance(sbp, list | tuple) else [sbp])
    facts = _job.gathered([is_dense, list(local.shape), str(local.dtype), tracks, asked])

    def by_rank(column: int) -> dict[int, Any]:
        return {rank: facts[rank][column] for rank in placement._flat}

    if lacking := [rank for rank, has in by_rank(0).items() if not has]:
        raise TypeError(
            f"The ranks {lacking} gave no plain, dense tensor. For a DTensor, use from_dtensor."
        )
    for name, given in ("types", by_rank(2)), ("sbp", {r: x[4] for r, x in enumerate(facts)}):
        if len(set(given.values())) > 1:
            raise ValueError(f"The ranks disagree on their {name}: {given}. Give the same on each.")
    layout = _layout_of(by_rank(1), placement, sbp)
    dtype = getattr(torch, by_rank(2)[placement._flat[0]].removeprefix("torch."))
    local = local.to(_job.device_for(placement.type), dtype)
    # All ranks take part in a backward pass, or none does.
    if (wanted := any(by_rank(3).values())) != tracks:
        local = local.detach().requires_grad_(wanted)
    return wrapped(local, layout, BROADCAST in layout.codes)
