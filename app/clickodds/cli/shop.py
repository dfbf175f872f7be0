"""A simulated shop that uses only `/rank` and `/feedback`, and knows the truth that they seek."""

import random
from typing import NamedTuple

from clickodds.client import Client

SEGMENTS = ("student", "parent", "retiree")
CATEGORIES = (
    "books",
    "games",
    "garden",
    "kitchen",
    "music",
    "shoes",
    "sport",
    "tools",
    "toys",
    "wine",
)
ITEMS = 50
LOOKED_AT = (1.0, 0.7, 0.5, 0.35)  # Each slot's odds of a click, against the first slot's.
INTEREST = (0.5, 0.2, 0.1, 0.08, 0.06, 0.05, 0.04, 0.03, 0.02, 0.02)  # Odds, by liking.
EXPLORE = 0.08


class Visit(NamedTuple):
    clicks: int
    expected: float  # The clicks that this page deserved,
    best: float  # and that the best possible page would have.


class Shop:
    """Each segment of viewers has its favourite categories, and each item its own appeal."""

    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        self._category = {
            f"{category}-{number + 1}": category
            for category in CATEGORIES
            for number in range(ITEMS // len(CATEGORIES))
        }
        self._appeal = {item: self._random.lognormvariate(0, 0.25) for item in self._category}
        self.candidates = [
            {"id": item, "features": {"item": item, "category": category}}
            for item, category in self._category.items()
        ]
        self.visits = 0
        self.tastes = {segment: list(CATEGORIES) for segment in SEGMENTS}
        self.shift_tastes()

    def shift_tastes(self) -> None:
        """Every segment finds a new favourite, which no other segment shares."""
        taken = {liked[0] for liked in self.tastes.values()}
        for liked in self.tastes.values():
            while liked[0] in taken:
                self._random.shuffle(liked)
            taken.add(liked[0])
        self._best = {
            segment: sum(self._chances(segment, self._ideal(segment))) for segment in SEGMENTS
        }

    def visit(self, client: Client) -> Visit:
        """One viewer sees one page, and clicks or does not."""
        segment, self.visits = self._random.choice(SEGMENTS), self.visits + 1
        view = f"view-{self.visits}"
        ranking = client.rank(
            self.candidates,
            context={"segment": segment},
            top=len(LOOKED_AT),
            explore=EXPLORE,
            impression_id=view,
        )
        page = [str(slot["id"]) for slot in ranking]
        chances = self._chances(segment, page)
        clicked = [item for item, p in zip(page, chances, strict=True) if self._random.random() < p]
        if clicked:
            client.feedback_many({"impression_id": view, "candidate": item} for item in clicked)
        return Visit(len(clicked), sum(chances), self._best[segment])

    def _odds(self, segment: str, item: str) -> float:
        return INTEREST[self.tastes[segment].index(self._category[item])] * self._appeal[item]

    def _ideal(self, segment: str) -> list[str]:
        return sorted(self._appeal, key=lambda item: -self._odds(segment, item))[: len(LOOKED_AT)]

    def _chances(self, segment: str, page: list[str]) -> list[float]:
        odds = (
            self._odds(segment, item) * seen for item, seen in zip(page, LOOKED_AT, strict=True)
        )
        return [odd / (1 + odd) for odd in odds]
