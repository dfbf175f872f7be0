"""Both rules in plain Python, for flat events. The kernels are tested against these."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np


def sigmoid(margin):
    return 1 / (1 + math.exp(-min(max(margin, -35), 35)))


class Plain:
    def __init__(self, rate=0.1, t0=1000, l2=1e-6):
        self.rate, self.t0, self.l2 = rate, t0, l2
        self.weights, self.t = {}, 0

    def learn(self, features, label, weight=1):
        x = {"bias": 1}
        for name, value in features.items():
            x |= {f"{name}={value}": 1} if isinstance(value, str) else {name: value}
        p = sigmoid(sum(self.weights.get(key, 0) * value for key, value in x.items()))
        step = self.rate * math.sqrt(self.t0 / (self.t0 + self.t))
        for key, value in x.items() if weight else ():
            w, l2 = self.weights.get(key, 0), 0 if key == "bias" else self.l2
            self.weights[key] = w - step * (weight * (p - label) * value + l2 * w)
        self.t += 1
        return p


RATES = np.array([0.01, 0.06, 0.3, 1.5])
PRIOR = 0.05 * np.eye(4)


@dataclass
class Key:
    rates: np.ndarray
    l2: float
    clock: float = 0.0
    scale: float = 0.0
    lanes: np.ndarray = field(default_factory=lambda: np.zeros(4))


@dataclass
class Field:
    arrivals: list = field(default_factory=list)
    streak: int = 0

    def meet(self, key, is_new):
        """Whether the field is fleeting: 32 new values, and no return to an older one."""
        if is_new:
            self.arrivals.append(key)
            self.streak += 1
        elif key in self.arrivals[: max(len(self.arrivals) // 8 * 8 - 9, 0)]:
            self.streak = 0
        return self.streak >= 32


def views(value):
    """What a value switches on, as (view, x). The last view is the most exact."""
    if isinstance(value, str):
        return [(f"={value}", 1)]
    if abs(value) < 1e-30:
        return [("=0", 1)]
    if value == 1:
        return [("", 1)]
    band = (f"~{math.copysign(1, value)},{math.floor(2 * math.log2(abs(value)))}", 1)
    if value % 1:
        return [("", value), band]
    return [("", value), *([band] if abs(value) >= 4 else []), (f"={int(value)}", 1)]


class Auto:
    def __init__(self, t0=1, l2=1e-6):
        self.t0, self.l2 = t0, l2
        self.bias = Key(np.maximum(RATES, 0.5), l2=0, scale=1)
        self.keys, self.fields = {}, defaultdict(Field)
        self.blend, self.covariance = np.full(4, 0.25), PRIOR
        self.events, self.unit = 0, 1.0

    def learn(self, features, label, weight=1):
        raw = [(self.bias, 1), *self._look_up(features, grow=weight > 0)]
        active = [(key, value / max(abs(value), key.scale)) for key, value in raw]
        z, p = self._score(active)
        if weight:
            for key, value in raw:
                self._rescale(key, abs(value))
            weight = self._relative(weight, p - label)
            self._fit_blend(z, p, label, weight)
            done, now = 0, p
            while done < weight:
                piece = min(weight - done, max(1 / abs(now - label), done))
                self._step(active, z, now - label, label, piece)
                done += piece
                z, now = self._score(active)
        self.events += 1
        return p

    def _look_up(self, features, grow):
        for name, value in features.items():
            *_, (exact, _) = found = views(value)
            for view, x in found:
                is_new = name + view not in self.keys
                if grow:
                    fleeting = view == exact and self.fields[name].meet(view, is_new)
                    clock = 1000 * self.t0 * fleeting
                    self.keys.setdefault(name + view, Key(RATES, self.l2, clock))
                if grow or not is_new:
                    yield self.keys[name + view], x

    def _score(self, active):
        z = sum(key.lanes * x for key, x in active).clip(-35, 35)
        return z, sigmoid(self.blend @ z)

    def _decay(self, key):
        return math.sqrt(self.t0 / (self.t0 + key.clock))

    def _rescale(self, key, size):
        decay = self._decay(key)
        bounded = np.clip(size, key.scale * (1 - decay / 64), key.scale * (1 + decay))
        key.scale = bounded if key.scale else size

    def _relative(self, weight, error):
        unit, young = self.unit, 1 / (self.events + 1)
        share = min(max(error**2, young) * max(1 / 32, 16 * young), 1)
        self.unit += share * (np.clip(weight, 1, 16 * unit) - unit)
        return weight / unit

    def _step(self, active, z, error, label, weight):
        for key, x in active:
            key.clock = min(key.clock + weight * (error * x) ** 2, 1e4 * self.t0)
        reach = sum(key.rates * self._decay(key) * x**2 for key, x in active)
        p = 1 / (1 + np.exp(-z))
        damped = weight * (p - label) / (1 + weight * reach * p * (1 - p))
        for key, x in active:
            gradient = damped * x + key.l2 * min(weight, 1) * key.lanes
            key.lanes = key.lanes - key.rates * self._decay(key) * gradient

    def _fit_blend(self, z, p, label, weight):
        along = self.covariance @ z
        spread = z @ along
        if weight > 1 and spread:
            weight = np.clip(0.25 / (abs(p - label) * spread), 1, weight)
        weight, curvature = min(weight, 1000), max(p * (1 - p), 1e-3)
        gain = weight / (1 + weight * curvature * spread)
        blend = self.blend - gain * (p - label) * along
        narrowed = self.covariance - gain * curvature * np.outer(along, along)
        self.covariance = narrowed + 2e-6 * min(weight, 1) * (PRIOR - narrowed)
        for lane, column in enumerate(self.covariance):
            blend = blend - column * min(blend[lane], 0) / column[lane]
        self.blend = blend.clip(0, 1000)
