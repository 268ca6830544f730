"""Other layouts and sizes for an op's operands."""

import torch


def is_dense(tensor):
    return tensor.layout == torch.strided


def copied(tensor):
    """With the same strides, gaps included, unless its elements overlap."""
    tensor = tensor.detach()
    if not is_dense(tensor) or 0 in tensor.stride():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


class Plain:
    """A layout. The model is given `stored(operand)`, and takes the operand as a `view` of it."""

    def changes(self, tensor):
        return True

    def stored(self, tensor):
        return tensor.detach().contiguous() if is_dense(tensor) else tensor.detach()

    def view(self, tensor):
        return tensor


class Transposed(Plain):
    def changes(self, tensor):
        return is_dense(tensor) and tensor.dim() >= 2 and min(tensor.shape[-2:]) >= 2

    def stored(self, tensor):
        return super().stored(self.view(tensor))

    def view(self, tensor):
        return tensor.transpose(-1, -2) if tensor.dim() >= 2 else tensor


class ChannelsLast(Plain):
    def changes(self, tensor):
        return is_dense(tensor) and tensor.dim() >= 4 and tensor.shape[1] >= 2

    def stored(self, tensor):
        return super().stored(tensor.movedim(1, -1) if tensor.dim() >= 4 else tensor)

    def view(self, tensor):
        return tensor.movedim(-1, 1) if tensor.dim() >= 4 else tensor


class Sliced(Plain):
    """Every second element of each row, from an offset."""

    def changes(self, tensor):
        return is_dense(tensor) and tensor.numel() >= 2

    def stored(self, tensor):
        if not (tensor.dim() and is_dense(tensor)):
            return tensor.detach()
        return torch.stack([torch.ones_like(tensor), tensor.detach()], -1).flatten(-2)

    def view(self, tensor):
        return tensor[..., 1::2] if tensor.dim() and is_dense(tensor) else tensor


def _resized(tensor, shape):
    """New elements are drawn from the old ones, and so stay in the op's domain."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    resized = tensor.flatten()[torch.randint(tensor.numel(), shape)]
    kept = tuple(slice(min(pair)) for pair in zip(tensor.shape, shape, strict=True))
    resized[kept] = tensor[kept]
    return resized


def other_sizes(tensors, chance):
    """Yields a name and candidates for it, as lists of tensors. Eager torch refuses many.

    Equal sizes change together, as most ops need. Sizes of 0 and 1 stay, as under `Dim.AUTO`.
    """
    sizes = sorted({size for tensor in tensors for size in tensor.shape if size >= 2})
    chance.shuffle(sizes)

    def changed(changes):
        return [_resized(x, [changes.get(size, size) for size in x.shape]) for x in tensors]

    def broadcast():
        places = [(i, d) for i, x in enumerate(tensors) for d in range(x.dim()) if x.shape[d] >= 2]
        for index, dim in chance.sample(places, len(places)):
            yield [x.narrow(dim, 0, 1) if i == index else x for i, x in enumerate(tensors)]

    growths = [{size: 2 * size for size in sizes}, *({size: size + 3} for size in sizes)]
    yield "larger size", map(changed, growths)
    yield "smaller size", (changed({size: size - 1}) for size in sizes if size > 2)
    yield "size of 1", (changed({size: 1}) for size in sizes)
    yield "size of 0", (changed({size: 0}) for size in sizes)
    if len(tensors) > 1:
        yield "size of 1 in one operand", broadcast()
