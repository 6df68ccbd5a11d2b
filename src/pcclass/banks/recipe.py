"""What the user asks of a bank."""

from dataclasses import dataclass, replace

from pcclass.banks.descriptors import GeometryConfig
from pcclass.banks.encoder import BankEncoder
from pcclass.banks.heads import HEADS
from pcclass.clouds.normalise import POSES
from pcclass.errors import UsageError
from pcclass.models.point_sim import CONFIGS
from pcclass.models.registry import OPEN

FEWEST_POINTS, MOST_POINTS = 32, 8192


@dataclass(frozen=True)
class BankRecipe:
    """`head`, `pose` and `size` are worked out from the data where they are None."""

    model: str = "point-sim"
    head: str | None = None
    pose: str | None = None
    size: bool | None = None
    squash: bool = True
    simam: bool = True
    points: int = 1024

    def __post_init__(self) -> None:
        choices = (
            ("model", self.model, (*CONFIGS, OPEN)),
            ("head", self.head or HEADS[0], HEADS),
            ("pose", self.pose or POSES[0], POSES),
        )
        for what, given, known in choices:
            if given not in known:
                raise UsageError(f"a bank's {what} is one of {', '.join(known)}, not {given!r}")
        if self.model == OPEN and self.head == "vote":
            raise UsageError("the vote uses Point-Sim alone; the model open needs the ridge head")
        if not FEWEST_POINTS <= self.points <= MOST_POINTS:
            raise UsageError(f"a bank takes {FEWEST_POINTS} to {MOST_POINTS} points a cloud")

    def for_benchmark(self) -> "BankRecipe":
        """Benchmarks follow the papers: a vote among upright objects of no particular size."""
        head, pose = (
            self.head or ("ridge" if self.model == OPEN else "vote"),
            self.pose or "upright",
        )
        return replace(self, head=head, pose=pose, size=bool(self.size))

    def encoder(self) -> BankEncoder:
        """An encoder that serves whichever head may be chosen."""
        config = CONFIGS["point-sim" if self.model == OPEN else self.model]
        squash, simam = config.squash and self.squash, config.simam and self.simam
        geometry = None if self.head == "vote" else GeometryConfig()
        encoder = BankEncoder(replace(config, squash=squash, simam=simam), geometry)
        if self.model != OPEN:
            return encoder
        from pcclass.models.image_text.installing import REVISION

        return replace(encoder, pictures=REVISION)
