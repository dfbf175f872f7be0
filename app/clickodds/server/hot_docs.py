"""The hot routes as OpenAPI describes them. `hot.py` answers them before FastAPI sees them."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Query

from clickodds.server import schemas
from clickodds.server.options import TABLE_OPTIONS
from clickodds.service.receipts import MAX_KEY_BYTES

CONTEXT = {"country": "DE", "device": "phone"}
FEATURES = {"ad": "a17", "price": 129.9, "tags": ["shoes", "sale"]}
EVENT = {"label": 1, "context": CONTEXT, "features": FEATURES}
CANDIDATES = [{"id": "a17", "features": FEATURES}, {"id": "b4"}]
TEXTS = {
    "application/x-ndjson": '{"label": 1, "features": {"ad": "a17"}}\n',
    "text/x-vw": "1 | ad:a17 price:129.9\n",
    "text/x-libsvm": "1 3:0.5 17:1\n",
    "text/csv": "label,ad,price\n1,a17,129.9\n0,b4,20\n",
    "text/tab-separated-values": "label\tad\n1\ta17\n",
}
TEXT = {"type": "string"}
TEXT_BODIES = {
    "requestBody": {
        "content": {
            media_type: {"schema": TEXT, "example": example}
            for media_type, example in TEXTS.items()
        }
    },
    "parameters": [
        {"name": name, "in": "query", "description": f"Tables only. {text}", "schema": TEXT}
        for name, text in TABLE_OPTIONS.items()
    ],
}

router = APIRouter(tags=["events"])


def _examples(**examples: Any) -> Any:
    return Body(openapi_examples={name: {"value": value} for name, value in examples.items()})


@router.post(
    "/learn", response_model=schemas.LearnedOne | schemas.LearnedMany, openapi_extra=TEXT_BODIES
)
def learn(
    events: Annotated[
        schemas.Event | list[schemas.Event],
        _examples(one=EVENT, many=[EVENT, {"label": 0, "features": {"ad": "b4"}}]),
    ],
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=MAX_KEY_BYTES)] = None,
) -> None:
    """Learn one event or many, in order, all or none. A 200 means that they are on the disk.

    Bodies may be gzipped. A table takes the command line's options as query parameters, such as
    `?label=click&ignore=id`. A repeated `Idempotency-Key` gets the first reply again.
    """


@router.post(
    "/predict", response_model=schemas.Prediction | schemas.Predictions, openapi_extra=TEXT_BODIES
)
def predict(
    events: Annotated[
        schemas.Query | list[schemas.Query],
        _examples(
            one={"context": CONTEXT, "features": FEATURES},
            tracked={"features": FEATURES, "impression_id": "view-1"},
        ),
    ],
    explain: Annotated[bool, Query(description="Add each feature's contribution.")] = False,
) -> None:
    """Score one event or many, in the formats of `/learn`. The model does not change."""


@router.post("/rank", response_model=schemas.Ranking)
def rank(
    request: Annotated[
        schemas.RankRequest,
        _examples(
            tracked={
                "context": CONTEXT,
                "candidates": CANDIDATES,
                "top": 2,
                "impression_id": "view-2",
            }
        ),
    ],
) -> None:
    """Order candidates for one context, the likeliest click first."""


@router.post("/feedback", response_model=schemas.Joined)
def feedback(
    outcomes: Annotated[
        schemas.Feedback | list[schemas.Feedback],
        _examples(
            click={"impression_id": "view-2", "candidate": "a17", "label": 1},
            withdrawal={"impression_id": "view-1", "shown": False},
        ),
    ],
) -> None:
    """Report clicks on tracked impressions. What gets none in its window is a non-click."""
