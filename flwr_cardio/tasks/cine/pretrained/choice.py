"""What a cine run learns under DP. It follows from the settings alone, since a look at the data would leak."""

from flwr_cardio.errors import SettingsError
from flwr_cardio.models import pretrained
from flwr_cardio.settings import Settings

# At a site. With fewer patients, or a smaller product of patients and epsilon, DP-SGD adds noise and little else.
NETWORK_PATIENTS = 500
NETWORK_PATIENTS_TIMES_EPSILON = 2000
NETWORK_KEYS = ("rounds", "dropout", "train.", "dp.clip", "dp.sampling_rate")
"""The beginnings of the settings that only training of the whole network reads."""


def starts_pretrained(settings: Settings) -> bool:
    """Without DP it gave no better accuracy on real patients, so it must then be asked for."""
    wanted = bool(settings.dp.epsilon) if settings.pretrained == "auto" else settings.pretrained
    return wanted and pretrained.fits(settings)


def learns_head(settings: Settings) -> bool:
    """Whether a head is learnt from one noisy sum, alone or as the start of DP-SGD."""
    return (
        bool(settings.dp.epsilon) and starts_pretrained(settings) and not (settings.init and settings.init_classifier)
    )


def trains_network(settings: Settings) -> bool:
    dp = settings.dp
    if not learns_head(settings) or dp.method != "auto":
        return not learns_head(settings) or dp.method == "network"
    defaults = Settings().flatten()
    tuned = any(key.startswith(NETWORK_KEYS) and value != defaults[key] for key, value in settings.flatten().items())
    return tuned or (dp.typical_patients >= NETWORK_PATIENTS and signal_share(settings) == 1)


def signal_share(settings: Settings) -> float:
    """How near a cohort is, from 0 to 1, to one in which DP-SGD's steps are more signal than noise."""
    return min(1, settings.dp.typical_patients * settings.dp.epsilon / NETWORK_PATIENTS_TIMES_EPSILON)


def check_method(settings: Settings) -> None:
    if settings.pretrained is True and not pretrained.fits(settings):
        raise SettingsError(
            "Only the default network is pre-trained. Leave out either `pretrained=true`, or `model`, `imaging.phases` "
            "and the `lstm` sizes."
        )
    if settings.dp.method == "head" and not learns_head(settings):
        raise SettingsError(
            "`dp.method=head` needs the pre-trained network. Leave `pretrained`, `model`, `imaging.phases` and the "
            "`lstm` sizes at their defaults, and with `init`, set `init_classifier=false`."
        )
