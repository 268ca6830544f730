"""The training APIs. They need `--config=training_apis` or `--config=training`."""

from fatwood.training import api, artifacts
from fatwood.training._adamw import adamw_step

__all__ = ["adamw_step", "api", "artifacts"]
