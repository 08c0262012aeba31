"""Starting from another bundle's weights."""

from monai.utils import ensure_tuple
from torch import nn

from medrot.errors import InputError
from medrot.inference.bundle import Bundle
from medrot.networks.converting import weighted_layers
from medrot.progress import log


def _head(network: nn.Module) -> set[str]:
    """The state of the last convolution or dense layer, and of all that is defined after it."""
    keys, prefix = list(network.state_dict()), f"{list(weighted_layers(network))[-1]}."
    return set(keys[next(index for index, key in enumerate(keys) if key.startswith(prefix)) :])


def start_from(source: Bundle, bundle: Bundle, network: nn.Module) -> None:
    """Load the weights of ``source`` into the ``network`` of ``bundle``. A head for other labels stays new."""
    trained, ours, head = source.network(), network.state_dict(), _head(network)
    theirs = trained.state_dict()
    unlike = [k for k in ours | theirs if k not in ours or k not in theirs or ours[k].shape != theirs[k].shape]
    if body := [key for key in unlike if key not in head | _head(trained)]:
        raise InputError(
            f"{source.root}: its network is not that of {bundle.name} (at {body[0]}); "
            "to fine-tune it with its own network and recipe, give it as --bundle too"
        )
    if unlike or ensure_tuple(source.config["target"]) != ensure_tuple(bundle.config["target"]):
        log.info("%s: starts from %s, with a new head for its labels", bundle.name, source.root)
        theirs = ours | {key: theirs[key] for key in ours if key not in head}
    network.load_state_dict(theirs)
