"""This process's rank in a group started by torchrun or `launch_processes`. Imports no torch."""

import os
from typing import NamedTuple, Self

ENVIRONMENT_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK")  # in the order of the fields below


class DistributedContext(NamedTuple):
    """A rank and a world size, as in torch.distributed. The default is a single process."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # the rank among the processes on this machine

    @classmethod
    def from_environment(cls) -> Self:
        """Read the context from `ENVIRONMENT_VARIABLES`; return the default if any is unset."""
        if not all(name in os.environ for name in ENVIRONMENT_VARIABLES):
            return cls()
        return cls(*(int(os.environ[name]) for name in ENVIRONMENT_VARIABLES))

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the only process that writes shared files and shows progress."""
        return self.rank == 0
