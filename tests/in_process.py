"""A whole sweep with its trials run in this process: all of the product except Ray."""

import time

from samples import write_spec

import cct
from cct.analysis.answer import Answering
from cct.context import Context
from cct.planning.cells import plan_cells
from cct.records.folder import hold_folder
from cct.report.writing import write_report
from cct.search.attempt import Attempt, Order
from cct.search.lane import Lane
from cct.spec.loading import load_matrix
from cct.store import Store


def sweep_here(folder, spec, out="out", before_answering=lambda lane, task, store: None):
    (planned,) = plan_cells(load_matrix(write_spec(folder, spec)))
    store, context = Store(folder / out / "store"), Context()
    with hold_folder(str(folder / out)) as held:
        lane = Lane(planned, held, time.monotonic())
        staged, plan = lane.stage(store, context), lane.plan
        while job := plan.next_job():
            order = Order(lane=0, job=job, cpu=1, gpu=0, time_limit=None, may_stop_early=False)
            record = Attempt(order, staged.task, "here").run(store, lambda _: None).record
            assert record.status == "ok", record.traceback
            lane.recorder.add(record, [])
            plan.finish(record)
        lane.recorder.refresh(at_once=True)
        before_answering(lane, staged.task, store)
        Answering(
            lane.problem, lane.survey, staged, plan.standing, plan.records, store, context
        ).write(held)
    write_report(str(folder / out))
    return cct.load_results(folder / out)
