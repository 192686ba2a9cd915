"""`cct doctor`: checking a machine or a cluster before a long sweep."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from cct.core.cores import usable_cores
from cct.core.errors import InputError, listing
from cct.executors.checkup import Finding, check_device, check_store
from cct.executors.ray.session import address_to_use, ray_session
from cct.nn.devices import unusable_cards, usable_cards
from cct.records.manifest import library_versions
from cct.storage.store import Key, Store


def findings(address: str | None, folder: Path) -> Iterator[Finding]:
    """Yield the result of each check. The store is tested in `folder`, and removed afterwards."""
    address, versions = address_to_use(address), library_versions()
    try:
        scratch = TemporaryDirectory(prefix=".cct-doctor-", dir=folder.absolute())
    except OSError as error:
        raise InputError(
            f"--folder: {folder} cannot be written: {error.strerror}. Name one that can."
        ) from None
    with scratch as path:
        yield Finding("versions", True, listing((f"{n} {v}" for n, v in versions.items()), 20))
        cards = {torch.cuda.get_device_name(card): card for card in reversed(usable_cards())}
        yield Finding("this machine", True, f"{usable_cores()} cores, {listing(cards) or 'no GPU'}")
        yield from (Finding("this machine", False, each) for each in unusable_cards())
        yield from check_device(torch.device("cpu"), "the CPU")
        if address is None:
            for name, card in cards.items():
                yield from check_device(torch.device("cuda", card), name)
        yield check_store(Store(Path(path)), Key.of("features", 1, {}), f"store in {folder}")
        with ray_session(address):
            from cct.executors.ray.checkup import check_nodes

            yield from check_nodes(Path(path), with_cards=address is not None)
