"""Populations of policies, some good and some just below the level."""

from dataclasses import dataclass, field, replace

from benchmarks.calibration.laws import Law
from sb3_cameo.utility import CVaR, MeanMinusSpread, MeanReturn

LEVEL = 10.0


@dataclass(frozen=True)
class Case:
    """
    :param good: The two ends of the range of good policies; likewise ``bad``
    :param share: The share of policies that are bad
    :param short: The episodes of a short run: soon after the first policies can pass, when a loss may be yet unseen
    """

    good: tuple[Law, Law]
    bad: tuple[Law, Law]
    share: float = 0.5
    target: float | None = LEVEL
    utility: MeanReturn = field(default_factory=MeanReturn)
    short: int = 300

    def law(self, place: float) -> Law:
        """The policy at a place from 0 to 1. The bad ones come first."""
        bad = place <= self.share
        first, last = self.bad if bad else self.good
        along = place / self.share if bad else (place - self.share) / (1 - self.share)
        return Law(*(a + along * (b - a) for a, b in zip(vars(first).values(), vars(last).values(), strict=True)))

    @property
    def has_loss(self) -> bool:
        """Whether there is a loss that a run may fail to see."""
        return self.bad[0].chance > 0


def shifted(good: Law, bad: Law, margin: float, utility: MeanReturn | None = None) -> Case:
    """Good policies are a half to one ``margin`` above the level, and bad ones 2% to 10% of it below."""
    judge = utility or MeanReturn()

    def at(law: Law, share: float) -> Law:
        return replace(law, base=law.base - law.worth(judge) + LEVEL + share * margin)

    return Case((at(good, 0.5), at(good, 1)), (at(bad, -0.1), at(bad, -0.02)), utility=judge)


def rare_loss(chance: float, loss: float, noise: float = 0.1) -> Case:
    """Until it has its loss, every bad policy looks better than every good one."""
    return shifted(Law(0, noise), Law(0, noise, chance, loss), 0.8 * chance * loss)


def pass_or_fail(good: tuple[float, float], bad: tuple[float, float], target: float) -> Case:
    """The pairs are ranges of the chance of failing."""
    laws = [Law(1, chance=chance, loss=1) for chance in (*good, *bad)]
    return Case((laws[0], laws[1]), (laws[2], laws[3]), target=target)


GAUSSIAN = shifted(Law(0, 1), Law(0, 1), 0.8)
CASES = {
    "0.5% lose 1,000": replace(rare_loss(0.005, 1000), short=1000),
    "0.5% lose 1,000, noise 2": rare_loss(0.005, 1000, noise=2),
    "1% lose 100, no noise": replace(rare_loss(0.01, 100, noise=0), short=1000),
    "2% lose 50": replace(rare_loss(0.02, 50), short=1000),
    "5% lose 2": rare_loss(0.05, 2),
    "20% lose 5": rare_loss(0.2, 5),
    "Heavy tail": shifted(Law(0, 0.2, skew=1), Law(0, 4, skew=2), 0.4),
    "Gaussian, 10% bad": replace(GAUSSIAN, share=0.1),
    "Gaussian, 50% bad": GAUSSIAN,
    "Gaussian, 90% bad": replace(GAUSSIAN, share=0.9),
    "Gaussian, all bad": replace(GAUSSIAN, share=1.0),
    "Pass 80%": pass_or_fail((0.12, 0.04), (0.22, 0.202), 0.8),
    "Pass always": replace(pass_or_fail((0, 0), (0.02, 0.005), 1.0), short=1000),
    "No target": Case((Law(9, 0.5), Law(10, 0.5)), (Law(0, 0.5), Law(9, 0.5)), 0.4, target=None),
    "CVaR": shifted(Law(0, 0.3), Law(0, 0.3, 0.03, 4), 1.0, CVaR()),
    "MeanMinusSpread": shifted(Law(0, 0.3), Law(0, 0.3, 0.03, 4), 0.6, MeanMinusSpread()),
}
