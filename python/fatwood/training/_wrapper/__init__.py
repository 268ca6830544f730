"""TorchModule and the back end for torch.compile: a program under torch's own autograd."""
