"""TensorBoard's event files: curves and one HParams row for each trial, and pictures."""

import io
import time
from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from cct.atomic import replacing
from cct.config import NUMERIC_PARAMETERS, PARAMETERS
from cct.records.folder import TENSORBOARD, Folder
from cct.records.record import Record

Point = tuple[str, int, float]
"""A curve's name, an epoch and a value."""

_COLUMNS = ("phase", "status", "suppress", *PARAMETERS)
_SHOWN_FIRST = ("suppress", "layer", "zb", "prototype", "transfer")
"""TensorBoard opens with five columns, and prefers those marked as differing."""


def _scalar(tag: str, value: float) -> Any:
    return Summary(value=[Summary.Value(tag=tag, simple_value=value)])


class Board:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def _write(self, run: str, summaries: Iterable[tuple[int, Any]]) -> None:
        path = self._folder.path / TENSORBOARD / run / "events.out.tfevents.cct"
        now = time.time()
        with replacing(path) as scratch, scratch.open("wb") as file:
            writer = RecordWriter(file)
            writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
            for step, summary in summaries:
                writer.write(Event(wall_time=now, step=step, summary=summary).SerializeToString())
        self._folder.publish(path)

    def declare(self, metrics: Sequence[str]) -> None:
        """Without this, TensorBoard guesses the columns, and misses conditional parameters."""
        experiment = api_pb2.Experiment(
            hparam_infos=[
                api_pb2.HParamInfo(
                    name=name,
                    differs=name in _SHOWN_FIRST,
                    type=api_pb2.DATA_TYPE_FLOAT64
                    if name in NUMERIC_PARAMETERS
                    else api_pb2.DATA_TYPE_STRING,
                )
                for name in _COLUMNS
            ],
            metric_infos=[
                api_pb2.MetricInfo(name=api_pb2.MetricName(tag=f"validation/{m}")) for m in metrics
            ],
        )
        described = metadata.create_summary_metadata(
            plugin_data_pb2.HParamsPluginData(experiment=experiment)
        )
        self._write(
            "",
            [
                (
                    0,
                    Summary(
                        value=[
                            Summary.Value(
                                tag=metadata.EXPERIMENT_TAG,
                                metadata=described,
                                tensor=metadata.NULL_TENSOR,
                            )
                        ]
                    ),
                )
            ],
        )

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
            picture.save(encoded := io.BytesIO(), "PNG")
            image = Summary.Image(
                width=picture.width,
                height=picture.height,
                colorspace=3,
                encoded_image_string=encoded.getvalue(),
            )
            values.append(Summary.Value(tag=tag, image=image))
        self._write(run, [(0, Summary(value=values))])
