"""A site with its share of scikit-learn's handwritten digits. The handlers know nothing of encryption."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits

from flwr_cardio import encryption_mod  # new

STEPS = 50

app = ClientApp(mods=[encryption_mod])  # was ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    images, labels = own_digits(context, unseen=False)
    weights, bias = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(STEPS):
        odds = np.exp(images @ weights + bias)
        gradient = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(labels)
        weights, bias = weights - images.T @ gradient, bias - gradient.sum(axis=0)
    metrics = MetricRecord({"num-examples": len(labels)})
    return Message(RecordDict({"arrays": ArrayRecord([weights, bias]), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    images, labels = own_digits(context, unseen=True)
    weights, bias = message.content["arrays"].to_numpy_ndarrays()
    accuracy = float(np.mean((images @ weights + bias).argmax(axis=1) == labels))
    metrics = MetricRecord({"num-examples": len(labels), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def own_digits(context: Context, *, unseen: bool) -> tuple[np.ndarray, np.ndarray]:
    images, labels = load_digits(return_X_y=True)
    own = np.arange(context.node_config["partition-id"], len(labels), context.node_config["num-partitions"])
    chosen = own[::5] if unseen else np.setdiff1d(own, own[::5])
    return images[chosen] / 16, labels[chosen]
