"""The checkpoint file from which an interrupted training run resumes."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import torch

from vqaflow.pipeline.console import log
from vqaflow.pipeline.io.files import check_free_space, commit_file, get_temporary_path
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, write_hdf5
from vqaflow.pipeline.io.tensors import read_tensors, write_tensors
from vqaflow.pipeline.runtime.devices import describe_device
from vqaflow.pipeline.settings.schema import TrainingSettings
from vqaflow.pipeline.training.epoch_selection import EpochSelector
from vqaflow.pipeline.training.step import TrainStep

OPTIMIZER_MOMENT_COUNT = 2  # per trainable parameter, in Adam and in Adamax


@dataclass(frozen=True)
class Checkpoint:
    """An HDF5 file with the state of a `TrainStep` and, if it validates, an `EpochSelector`."""

    path: Path
    trainer: TrainStep
    selector: EpochSelector | None = None

    def save(self) -> None:
        """Write the current state, replacing the file atomically."""
        temporary_path = get_temporary_path(self.path)
        with write_hdf5(temporary_path) as file:
            _write_trainer(file, self.trainer)
            if self.selector:
                write_tensors(file.create_group("best"), self.selector.best_weights)
                write_tensors(file.create_group("validation"), self.selector.curves)
        commit_file(temporary_path, self.path)

    def resume(self) -> None:
        """Restore the saved state. Do nothing if the file is missing or truncated."""
        try:
            file = open_hdf5(self.path)
        except HDF5_READ_ERRORS:
            return
        with file:
            _restore_trainer(file, self.trainer)
            if self.selector:
                self.selector.restore(read_tensors(file["validation"]), read_tensors(file["best"]))
        log.info("Resuming from step %d", self.trainer.step)

    def check_disk_space(self) -> None:
        """Raise `PipelineError` unless two checkpoints fit on the disk, counting a resumed one.

        A new checkpoint is written beside the one that it replaces. The model file is smaller
        than either.
        """
        size = estimate_checkpoint_bytes(self.trainer.model, self.trainer.settings)
        new_file_count = 1 if self.trainer.step else 2
        check_free_space(self.path.parent, new_file_count * size, "Training")


def _write_trainer(file: h5py.File, trainer: TrainStep) -> None:
    file.attrs["step"] = trainer.step
    file.attrs["micro_batch"] = trainer.mode.micro_batch
    file.attrs["device"] = describe_device(trainer.device)
    file.create_group("scaler").attrs.update(trainer.scaler.state_dict())
    write_tensors(file.create_group("weights"), trainer.model.state_dict())
    write_tensors(file.create_group("averages"), trainer.averaged_weights)
    write_tensors(file.create_group("curves"), trainer.curves)
    for index, state in trainer.optimizer.state_dict()["state"].items():
        write_tensors(file.create_group(f"optimizer/{index}"), state)


def _restore_trainer(file: h5py.File, trainer: TrainStep) -> None:
    trainer.step = int(file.attrs["step"])
    scaler_state = {name: value.item() for name, value in file["scaler"].attrs.items()}
    if scaler_state:  # empty unless the run used fp16
        trainer.scaler.load_state_dict(scaler_state)
    trainer.model.load_state_dict(read_tensors(file["weights"]))
    for name, values in read_tensors(file["curves"]).items():
        trainer.curves[name].copy_(values)
    for name, values in read_tensors(file["averages"]).items():
        trainer.averaged_weights[name].copy_(values)
    optimizer_state = {
        int(index): read_tensors(group) for index, group in file.get("optimizer", {}).items()
    }
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": optimizer_state})


def read_micro_batch_size(path: Path, device: torch.device) -> int | None:
    """Return the micro-batch size of the checkpoint at `path`, which a resumed run should reuse.

    Another size would draw different dropout masks. Return None if the file is unreadable or was
    written on a different type of device.
    """
    try:
        with open_hdf5(path) as file:
            if file.attrs["device"] != describe_device(device):
                return None
            return int(file.attrs["micro_batch"])
    except HDF5_READ_ERRORS:
        return None


def estimate_checkpoint_bytes(model: torch.nn.Module, settings: TrainingSettings) -> int:
    """Estimate the size of one checkpoint of `model`. Call `group_parameters` first."""
    weight_copies = 2 if settings.held_out else 1  # the current weights and the best epoch's
    state_copies = OPTIMIZER_MOMENT_COUNT + (1 if settings.average_weights else 0)
    total_bytes = sum(parameter.nbytes for parameter in model.parameters())
    trainable_bytes = sum(
        parameter.nbytes for parameter in model.parameters() if parameter.requires_grad
    )
    return weight_copies * total_bytes + state_copies * trainable_bytes
