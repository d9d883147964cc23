"""How hard a point drives its server."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Pace:
    """A number of users, a rate of requests, or the speed of a trace.

    A `request_rate` that has a `concurrency` too is capped by it, and so is no open loop.
    """

    concurrency: int | None = None
    request_rate: float | None = None
    speed: float | None = None

    @property
    def is_open(self) -> bool:
        """Whether requests are sent when they are due, however slow the answers are."""
        return self.concurrency is None

    @property
    def kind(self) -> str:
        """Paces of one kind lie on one curve, in the order of their `level`."""
        if self.concurrency and self.request_rate:
            return f"request rate {self.request_rate:g}, concurrency"
        return "concurrency" if self.concurrency else "speed" if self.speed else "request rate"

    @property
    def level(self) -> float:
        return self.concurrency or self.request_rate or self.speed or 0

    def at(self, level: float) -> "Pace":
        """The one of the same kind at that level."""
        if self.concurrency:
            return Pace(int(level), self.request_rate)
        return Pace(speed=level) if self.speed else Pace(request_rate=level)

    @property
    def parts(self) -> tuple[float | None, ...]:
        """What an id and a seed are made of."""
        if self.request_rate or self.speed:
            return self.concurrency, self.request_rate, self.speed
        return (self.concurrency,)

    def __str__(self) -> str:
        if self.request_rate:
            cap = f" up to {self.concurrency} at once" if self.concurrency else ""
            return f"{self.request_rate:g} req/s{cap}"
        return f"{self.speed:g}x speed" if self.speed else str(self.concurrency)
