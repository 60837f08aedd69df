"""A rule ensemble that tells one code from all others."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

Features = Mapping[str, float]


class Condition(Struct, frozen=True, array_like=True, order=True):
    feature: str
    above: bool
    threshold: float


class Rule(Struct, frozen=True, array_like=True):
    conditions: tuple[Condition, ...]
    weight: float
    support: float  # the share of the training runs that satisfy it

    def fires(self, features: Features) -> bool:
        return all((features.get(one.feature, 0.0) > one.threshold) == one.above for one in self.conditions)

    @property
    def importance(self) -> float:
        return abs(self.weight) * math.sqrt(max(self.support * (1 - self.support), 0.0))


class Ensemble(Struct, frozen=True):
    rules: tuple[Rule, ...]
    intercept: float
    threshold: float

    def margin(self, features: Features) -> float:
        """Above zero for this code. It was fitted to 1 for the code and -1 for the others, before the threshold."""
        return self.intercept - self.threshold + sum(rule.weight for rule in self.rules if rule.fires(features))

    def feature_importances(self) -> dict[str, float]:
        """Relative to the most important one."""
        sums: dict[str, float] = {}
        for rule in self.rules:
            features = {condition.feature for condition in rule.conditions}
            for feature in features:
                sums[feature] = sums.get(feature, 0.0) + rule.importance / len(features)
        largest = max(sums.values(), default=0.0)
        return {feature: value / largest for feature, value in sums.items() if value}


def overall_importances(ensembles: Iterable[Ensemble]) -> dict[str, float]:
    """The sum of squares over the codes, the most important first."""
    sums: Counter[str] = Counter()
    for ensemble in ensembles:
        sums.update({feature: value**2 for feature, value in ensemble.feature_importances().items()})
    return dict(sorted(sums.items(), key=lambda item: (-item[1], item[0])))
