"""The names that a config's `partition` and `corrupt` sections take."""

from collections.abc import Callable

from fedjax_sim.partition._blocks import classes_per_client, iid, percent, shards
from fedjax_sim.partition._combined import combined
from fedjax_sim.partition._dirichlet import hist_dirichlet, label_dirichlet, st_dirichlet
from fedjax_sim.partition._given import natural
from fedjax_sim.partition._noise import blur, gaussian_noise, noise
from fedjax_sim.partition._proportions import proportions
from fedjax_sim.partition._quantity import quantity_dirichlet
from fedjax_sim.partition.clients import Clients
from fedjax_sim.partition.partition_file import file

PARTITIONERS: dict[str, Callable[..., Clients]] = {
    "iid": iid,
    "label_dirichlet": label_dirichlet,
    "shards": shards,
    "classes_per_client": classes_per_client,
    "percent": percent,
    "proportions": proportions,
    "gaussian_noise": gaussian_noise,
    "hist_dirichlet": hist_dirichlet,
    "quantity_dirichlet": quantity_dirichlet,
    "st_dirichlet": st_dirichlet,
    "natural": natural,
    "combined": combined,
    "file": file,
}

CORRUPTIONS: dict[str, Callable[..., Clients]] = {"noise": noise, "blur": blur}
