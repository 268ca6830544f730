"""Fits a small network to a curve with Fatwood's AdamW, under its span recorder."""

import sys

import torch

import fatwood
from fatwood.profiler import profile, span

STEPS = 300


def main() -> None:
    info = fatwood.build_info()
    device = "cuda" if info["cuda"] and torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    inputs = torch.linspace(-3, 3, 256, device=device).unsqueeze(1)
    targets = inputs.sin()
    model = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = fatwood.optim.AdamW(model.to(device).parameters(), lr=0.02)

    losses = []
    with profile("cuda" if device == "cuda" else "cpu") as recording:
        for _ in range(STEPS):
            with span("forward"):
                loss = torch.nn.functional.mse_loss(model(inputs), targets)
            with span("backward"):
                optimizer.zero_grad()
                torch.autograd.backward(loss)
            with span("optimizer"):
                optimizer.step()
            losses.append(loss.item())

    print(f"Fitted sin(x) on {device}: loss {losses[0]:.4f} -> {losses[-1]:.4f} in {STEPS} steps\n")
    print(recording.summary(), end="\n\n")
    for name, value in info.items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    try:
        main()
    except fatwood.NotBuiltError as error:
        sys.exit(str(error))
