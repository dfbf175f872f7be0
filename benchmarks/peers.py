"""Vowpal Wabbit and River as their users would wrap them: `python -m benchmarks.peers vw 8000`.

Neither keeps a journal.
"""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Vw:
    def __init__(self):
        import vowpalwabbit

        self._model = vowpalwabbit.Workspace(
            "--loss_function logistic --link logistic -b 22 --quiet"
        )

    def learn(self, features, label):
        self._model.learn(("1" if label else "-1") + self._line(features))

    def predict(self, features):
        return self._model.predict(self._line(features))

    def _line(self, features):
        return " |f " + " ".join([f"{name}={value}" for name, value in features.items()])


class River:
    def __init__(self):
        from river import linear_model

        self.model = linear_model.LogisticRegression()

    def learn(self, features, label):
        self.model.learn_one(one_hot(features), bool(label))

    def predict(self, features):
        return self.model.predict_proba_one(one_hot(features))[True]

    def crossed(self, context, features):
        item = one_hot(features)
        return context | item | {f"{a}*{b}": 1 for a in context for b in item}


def one_hot(features):
    return {f"{name}={value}": 1 for name, value in features.items()}


class Event(BaseModel):
    label: int = 0
    features: dict[str, str]


class Candidate(BaseModel):
    id: str
    features: dict[str, str]


class Ranking(BaseModel):
    context: dict[str, str]
    candidates: list[Candidate]
    top: int


def create_app(peer):
    app = FastAPI()

    @app.post("/learn")
    async def learn(event: Event):
        peer.learn(event.features, event.label)
        return {"learned": 1}

    @app.post("/predict")
    async def predict(event: Event):
        return {"probability": peer.predict(event.features)}

    @app.post("/rank")
    async def rank(request: Ranking):
        context, score = one_hot(request.context), peer.model.predict_proba_one
        scored = [
            (score(peer.crossed(context, c.features))[True], c.id) for c in request.candidates
        ]
        best = sorted(scored, reverse=True)[: request.top]
        return {"ranking": [{"id": id, "probability": p} for p, id in best]}

    return app


if __name__ == "__main__":
    app = create_app({"vw": Vw, "river": River}[sys.argv[1]]())
    uvicorn.run(app, port=int(sys.argv[2]), log_level="error", loop="uvloop", http="httptools")
