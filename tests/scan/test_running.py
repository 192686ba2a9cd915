"""Running a scanned model in batches that fit its device."""

from types import SimpleNamespace

import pytest
import torch

from cct.outputs import OUTPUTS
from cct.workflows.scan.running import Models


def holding(most):
    def answer(batch):
        if len(batch) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return torch.tensor([[0.0, len(text)] for text in batch])

    return Models([SimpleNamespace(answer=answer, output=OUTPUTS["classes"])], None, 64)


def test_batches_are_halved_until_they_fit_and_no_row_is_lost():
    lengths, models = torch.randperm(100).tolist(), holding(20)
    assert models.outputs(["a" * n for n in lengths])[0, :, 1].tolist() == lengths
    assert (models.batch_size, models.rows_run) == (16, 100)


def test_a_model_that_cannot_hold_one_row_fails():
    with pytest.raises(torch.OutOfMemoryError):
        holding(0).outputs(["a", "b"])
