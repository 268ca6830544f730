"""TorchModule and the back end for torch.compile: programs under torch's own autograd.

Dynamo follows the model's Python, guards what it reads, and gives graphs (`frames`, `backend`).
A graph is cut into pieces that a program can hold (`pieces`, `boundary`). Each is captured at its
first call (`capture`), and each run of it joins autograd's graph (`step`).
"""
