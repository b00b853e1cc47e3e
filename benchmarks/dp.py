"""One DP-SGD step of the MF-LSTM beside each of Opacus's modes, on one thread: sampling, clipping, noise and update."""

import copy
import warnings
from collections.abc import Callable, Sequence

import torch
from opacus import PrivacyEngine
from opacus.validators import ModuleValidator
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.support.measure import in_turn
from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.settings import LstmSettings, Settings
from flwr_cardio.training.loop import use_one_thread
from flwr_cardio.training.private_loop import train_privately
from flwr_cardio.training.task import Examples, Setup, Task, Totals

PATIENTS, PHASES, CLASSES = 32, 20, 5
SIZES = {"paper": LstmSettings(hidden=256, layers=2), "default": LstmSettings()}
OPACUS_MODES = ("hooks", "ghost", "functorch", "ew")
REPEATS = {"paper": 2, "default": 9}


class Plain(Task):
    """Cross-entropy with no augmentation, as Opacus gets it."""

    loss_by_example = True

    def examples(self, cases: Sequence[object]) -> Examples:
        inputs = torch.randn(PATIENTS, PHASES, len(FEATURES))
        return Examples(inputs, torch.randint(CLASSES, (PATIENTS,)), torch.arange(PATIENTS))

    def build_model(self, description: Totals | None) -> nn.Module:
        return Classifier(MfLstm(len(FEATURES), CLASSES, self.setup.settings.lstm), len(FEATURES))


def run() -> dict[str, object]:
    use_one_thread()
    warnings.simplefilter("ignore", UserWarning)
    seconds = {name: _time(sizes, REPEATS[name]) for name, sizes in SIZES.items()}

    def ratio(size: str, ours: str = "ours") -> float:
        return min(seconds[size][f"opacus {mode}"] for mode in OPACUS_MODES) / seconds[size][ours]

    ratios = {"step": ratio("paper"), "step_default_size": ratio("default"), "step_secure": ratio("paper", "secure")}
    return {"ratios": ratios, "cpu_seconds": seconds}


def _time(sizes: LstmSettings, repeats: int) -> dict[str, float]:
    changes = {"dp.epsilon": 1, "train.learning_rate": 1e-4, "lstm.hidden": sizes.hidden, "lstm.layers": sizes.layers}
    seeded, secure = (Plain(Setup(Settings().replace(changes | {"dp.secure": s}), ())) for s in (False, True))
    examples, model = seeded.examples([]), seeded.build_model(None)
    everyone = Mechanism(noise=1.0, rate=1.0, steps=1)
    contestants = {
        "ours": lambda: train_privately(seeded, model, examples, everyone, elapsed=0, seeds=(0,)),
        "secure": lambda: train_privately(secure, model, examples, everyone, elapsed=0, seeds=(0,)),
        **{f"opacus {mode}": _opacus_step(model.network, examples, mode) for mode in OPACUS_MODES},
    }
    return in_turn(contestants, repeats)


def _opacus_step(network: nn.Module, examples: Examples, mode: str) -> Callable[[], None]:
    module = ModuleValidator.fix(copy.deepcopy(network))
    criterion: Callable[[Tensor, Tensor], Tensor] = nn.CrossEntropyLoss()
    module, optimiser, *rest = PrivacyEngine(accountant="rdp").make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), 1e-4),
        criterion=criterion,
        data_loader=DataLoader(TensorDataset(examples.inputs, examples.targets), PATIENTS),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
        poisson_sampling=False,
    )
    criterion = rest[0] if mode == "ghost" else criterion

    def step() -> None:
        optimiser.zero_grad(set_to_none=True)
        criterion(module(examples.inputs), examples.targets).backward()
        optimiser.step()

    return step
