"""Warnings about trials that failed, or that did not find their GPU."""

from cct.core.errors import listing
from cct.records.record import Record


def trial_warnings(records: list[Record]) -> list[str]:
    warnings = []
    failed = [record for record in records if record.status == "failed"]
    if failed:
        first = failed[0]
        warnings.append(
            f"{len(failed)} trials failed. The first was {first.job.trial_id}: {first.error}"
        )
    nodes = {str(r.node) for r in records if r.gpu_share and r.device == "cpu"}
    if nodes:
        warnings.append(
            f"Trials were given a GPU on {listing(sorted(nodes))}, but torch found none and used "
            "the CPU. Run `cct doctor` there."
        )
    return warnings
