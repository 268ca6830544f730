"""Prints the seconds that `load_inline` takes for a small kernel: MODULE NUMBER [use_pch]."""

import importlib
import sys
import time

import torch

_KERNEL = """
torch::Tensor scaled(torch::Tensor x) {{
  auto dense = x.contiguous();
  auto result = torch::empty_like(dense);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scaled", [&] {{
    const scalar_t* in = dense.data_ptr<scalar_t>();
    scalar_t* out = result.data_ptr<scalar_t>();
    for (int64_t i = 0, count = dense.numel(); i < count; ++i) out[i] = in[i] * {};
  }});
  return result;
}}
"""


def main() -> None:
    module, number, *options = sys.argv[1:]
    load_inline = importlib.import_module(module).load_inline
    start = time.perf_counter()
    built = load_inline(
        f"kernel{number}", _KERNEL.format(number), functions=["scaled"], use_pch=bool(options)
    )
    print(time.perf_counter() - start)
    if built.scaled(torch.ones(3, dtype=torch.double)).tolist() != [int(number)] * 3:
        sys.exit("the kernel gives wrong values")


if __name__ == "__main__":
    main()
