"""The app in `resnet`: an ordinary one, whose sites take one step of SGD on ResNet-18 in each round."""

import json
import time
from pathlib import Path

import psutil
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from flwr_cardio import EncryptedFedAvg, encryption_mod

SITES = 3


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(*_layer(inputs, outputs, 3, stride), nn.ReLU(), *_layer(outputs, outputs, 3, 1))
        self.shortcut = nn.Sequential(*_layer(inputs, outputs, 1, stride) if stride > 1 else ())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (self.path(images) + self.shortcut(images)).relu()


def resnet18() -> nn.Module:
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    stem = *_layer(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(
        *stem, *map(Block, widths, widths[1:]), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    )


def _layer(inputs: int, outputs: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def _mod_if_encrypted(message: Message, context: Context, call_next) -> Message:
    if not context.run_config["encryption"]:
        return call_next(message, context)
    return encryption_mod(message, context, call_next, folder=Path(context.run_config["out"]))


server, client = ServerApp(), ClientApp(mods=[_mod_if_encrypted])


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Writes the clock, and the CPU time of all of Flower's processes, at the start of each round."""
    config, marks = context.run_config, []

    class Timed(EncryptedFedAvg if config["encryption"] else FedAvg):
        def configure_train(self, *arguments):
            processes = psutil.Process(config["benchmark"]).children(recursive=True)
            marks.append((time.monotonic(), sum(sum(process.cpu_times()[:4]) for process in processes)))
            return super().configure_train(*arguments)

    options = {"encryption": config["encryption"]} if config["encryption"] else {}
    strategy = Timed(fraction_evaluate=0, min_train_nodes=SITES, min_available_nodes=SITES, **options)
    strategy.start(grid, ArrayRecord(resnet18().state_dict()), config["rounds"])
    Path(config["out"], "marks.json").write_text(json.dumps(marks))


@client.train()
def train(message: Message, context: Context) -> Message:
    model = resnet18()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    nn.functional.cross_entropy(model(torch.randn(8, 3, 64, 64)), torch.randint(1000, (8,))).backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    records = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": 8})}
    return Message(RecordDict(records), reply_to=message)
