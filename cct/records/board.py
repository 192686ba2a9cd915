"""TensorBoard's event files: curves and one HParams row for each trial, and pictures."""

import io
import time
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from cct.core.parameters import Parameter
from cct.records.folder import TENSORBOARD, Folder
from cct.records.record import Record

Point = tuple[str, int, float]
"""One point of a training curve: the curve's name, the epoch and the value."""

_SHOWN_FIRST = ("suppress", "layer", "zb", "prototype", "transfer")
"""The hyperparameters that TensorBoard's HParams table shows at first.

It opens with five columns, and prefers those that are declared with `differs=True`.
"""


def _scalar(tag: str, value: float) -> Any:
    return Summary(value=[Summary.Value(tag=tag, simple_value=value)])


def _events_file(run: str) -> str:
    return PurePosixPath(TENSORBOARD, run, "events.out.tfevents.cct").as_posix()


class Board:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def _write(self, run: str, summaries: Iterable[tuple[int, Any]]) -> None:
        now, content = time.time(), io.BytesIO()
        writer = RecordWriter(content)
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        for step, summary in summaries:
            writer.write(Event(wall_time=now, step=step, summary=summary).SerializeToString())
        self._folder.write(_events_file(run), content.getvalue())

    def remove(self, run: str) -> None:
        self._folder.remove(_events_file(run))

    def declare(self, parameters: Iterable[Parameter], metrics: Sequence[str]) -> None:
        """Declare the HParams columns. Left to guess, TensorBoard misses conditional parameters."""
        kinds = dict.fromkeys(("phase", "status", "suppress"), str) | {
            p.name: p.kind for p in parameters
        }
        experiment = api_pb2.Experiment()
        for name, kind in kinds.items():
            data_type = api_pb2.DATA_TYPE_STRING if kind is str else api_pb2.DATA_TYPE_FLOAT64
            experiment.hparam_infos.add(name=name, differs=name in _SHOWN_FIRST, type=data_type)
        for metric in metrics:
            experiment.metric_infos.add(name=api_pb2.MetricName(tag=f"validation/{metric}"))
        described = metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(experiment=experiment)
        )
        value = Summary.Value(
            tag=metadata.EXPERIMENT_TAG, metadata=described, tensor=metadata.NULL_TENSOR
        )
        self._write("", [(0, Summary(value=[value]))])

    def add_trial(self, record: Record, curves: Iterable[Point]) -> None:
        job = record.job
        row = {name: value for name, value in record.params().items() if value is not None} | {
            "phase": job.baseline or job.phase,
            "status": record.status,
            "suppress": ", ".join(record.suppress or ()) or "nothing",
        }
        self._write(
            f"{job.baseline or job.phase}/{job.trial_id}",
            [
                (0, hparams_pb(row, trial_id=job.trial_id)),
                *((epoch, _scalar(tag, value)) for tag, epoch, value in curves),
                *(
                    (0, _scalar(f"validation/{name}", value))
                    for name, value in record.metrics.items()
                ),
            ],
        )

    def add_pictures(self, run: str, pictures: dict[str, Image.Image]) -> None:
        values = []
        for tag, picture in pictures.items():
            encoded = io.BytesIO()
            picture.save(encoded, "PNG")
            image = Summary.Image(
                width=picture.width,
                height=picture.height,
                colorspace=3,
                encoded_image_string=encoded.getvalue(),
            )
            values.append(Summary.Value(tag=tag, image=image))
        self._write(run, [(0, Summary(value=values))])
