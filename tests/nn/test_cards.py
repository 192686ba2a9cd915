"""What cct assumes of a card, checked against torch's flags and messages without one."""

import pytest
import torch
from pretend_card import CARD, PretendCard, on_card
from torch.optim.radam import radam
from torch.utils._python_dispatch import TorchDispatchMode

from cct.executors.ray.session import _only
from cct.methods.null_sampling.cflow import CFlow
from cct.methods.null_sampling.cvae import CVAE
from cct.nn import devices, optimisers
from cct.nn.context import Context

BUILD = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("capability", "build", "usable"),
    [
        ((7, 0), BUILD, False),
        ((7, 5), BUILD, True),
        ((8, 9), BUILD, True),
        ((11, 0), BUILD, False),
        ((13, 0), BUILD, True),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_a_card_is_usable_if_torch_has_kernels_for_it(capability, build, usable):
    assert devices.has_kernels(capability, build) == usable


def test_an_old_card_is_passed_over_and_hidden_from_ray(monkeypatch):
    pretended = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_arch_list": lambda: BUILD,
        "get_device_capability": [(7, 0), (8, 0)].__getitem__,
        "get_device_name": ["V100", "A100"].__getitem__,
    }
    for name, function in pretended.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert devices.best_device() == devices.device_named("cuda") == torch.device("cuda:1")
    assert "V100" in "".join(devices.unusable_cards())
    assert _only(devices.usable_cards()) == {"CUDA_VISIBLE_DEVICES": "5"}


@pytest.mark.parametrize(
    ("error", "is_memory", "is_broken"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"), True, False),
        (torch.AcceleratorError("CUDA error: out of memory"), True, False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), True, False),
        (
            RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
            True,
            False,
        ),
        (
            torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
            False,
            True,
        ),
        (RuntimeError("CUDA error: device-side assert triggered"), False, True),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False, False),
    ],
)
def test_errors_are_told_apart(error, is_memory, is_broken):
    assert (devices.is_out_of_memory(error), devices.has_broken_the_card(error)) == (
        is_memory,
        is_broken,
    )


def test_four_quarters_leave_room_for_four_contexts():
    size = 16 * 2**30
    assert 4 * (devices.memory_fraction(0.25, size) * size + devices.CONTEXT_BYTES) <= size
    assert devices.memory_fraction(1, size) == 1


def test_on_a_card_convolutions_keep_their_precision_and_the_callers_flags_come_back():
    cudnn = torch.backends.cudnn
    with devices.full_precision(torch.device("cuda")):
        assert (cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark) == (False, True, False)
        assert cudnn.conv.fp32_precision != "tf32"
    assert (cudnn.allow_tf32, cudnn.deterministic) == (True, False)


def test_a_module_that_reads_texts_runs_on_its_card():
    class Reader(torch.nn.EmbeddingBag):
        def forward(self, texts):
            ids = torch.tensor([[len(text)] for text in texts])
            return super().forward(ids)

    with PretendCard():
        reader = Reader(9, 2).to(CARD)
        with pytest.raises(RuntimeError, match="mixes"):
            reader(["text"])
        with devices.making_tensors_for(reader):
            assert on_card(reader(["text"]))


class Waits(TorchDispatchMode):
    """Counts the operations for whose result the host would have to wait."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        by_mask = name == "index" and any(getattr(i, "dtype", 0) == torch.bool for i in args[1])
        self.count += by_mask or name in ("_local_scalar_dense", "nonzero", "_linalg_check_errors")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("method", [CFlow, CVAE])
def test_an_adversarial_step_never_waits_for_the_card(method, monkeypatch):
    def uncounted_radam(*args, **kwargs):
        """torch's RAdam reads only its step counts, which the next test finds on the CPU."""
        before = waits.count
        radam(*args, **kwargs)
        waits.count = before

    monkeypatch.setattr(optimisers, "radam", uncounted_radam)
    rows, codes, counts = torch.randn(200, 12), torch.arange(200) % 3 - 1, []
    for steps in (2, 12):
        with Waits() as waits:
            method(epochs=1, epoch_steps=steps, adversary_input="null_samples").fit(
                rows, {"c": codes}, context=Context()
            )
        counts.append(waits.count)
    assert 0 < counts[0] == counts[1]


def test_radam_reads_no_value_from_the_card():
    read_from_card = []

    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten._local_scalar_dense.default:
                read_from_card.append(on_card(args[0]))
            return function(*args, **kwargs or {})

    with PretendCard():
        weight = torch.ones(3).to(CARD)
        optimiser = optimisers.RAdam([weight], 0.1, clip_norm=1.0)
        with Reads():
            optimiser.step([torch.ones_like(weight)])
    assert set(read_from_card) == {False}
