"""The peer in `deployment`: an ordinary FedAvg app, in plaintext, with our model, examples and local training."""

from functools import cache
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from flwr_cardio.plugin.exchange import exchange
from flwr_cardio.plugin.records import to_arrays, to_record
from flwr_cardio.runtime.flower_internals import EagerGrid

server, client = ServerApp(), ClientApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    if context.run_config["eager"]:
        grid = EagerGrid(grid)
        grid.send_and_receive = lambda messages, timeout: list(exchange(grid, messages, timeout))
    strategy = FedAvg(min_train_nodes=3, min_available_nodes=3)
    strategy.start(grid, ArrayRecord(), context.run_config["rounds"])


@client.train()
def train(message: Message, context: Context) -> Message:
    from flwr_cardio.models.weights import get_weights
    from flwr_cardio.training.loop import train_locally

    task, training, _, model = _load(message, context)
    loss = train_locally(task, model, training, elapsed=0, seeds=(0,))
    metrics = MetricRecord({"num-examples": len(training), "loss": loss})
    return Message(RecordDict({"arrays": to_record(get_weights(model)), "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    task, _, unseen, model = _load(message, context)
    ((right, tested),) = task.monitor(model, unseen).values()
    metrics = MetricRecord({"num-examples": int(tested), "accuracy": float(right / tested)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _load(message: Message, context: Context) -> tuple:
    from flwr_cardio.federation.site import Site

    task, training, unseen = _examples(context.node_config["folder"])
    weights = to_arrays(message.content["arrays"])
    model = Site.load_model(task, weights) if weights else task.build_model(task.describe(training))
    return task, training, unseen, model


@cache
def _examples(path: str) -> tuple:
    from flwr_cardio.deployment.site.folder import SiteFolder
    from flwr_cardio.deployment.site.own_data import own_data, own_settings
    from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
    from flwr_cardio.training.task import Setup

    folder = SiteFolder(Path(path))
    settings = own_settings(folder, plan := folder.approved(), {}, folder.runs)
    task, (training, unseen) = CineDiagnosis(Setup(settings, plan.classes)), own_data(settings, plan).split(0)
    return task, task.training_examples(training), task.unseen_examples(unseen)
