"""Running every kernel once, so that no request waits for the compiler."""

import io

from clickodds import formats
from clickodds.errors import InvalidInput
from clickodds.formats import Format
from clickodds.formats.json import read_candidates
from clickodds.model.exports import Selection
from clickodds.model.learner import Learner
from clickodds.settings import Limits, Resolved

SAMPLES = {
    Format("ndjson"): b'{"label": 1, "features": {"a": "x", "b": "y"}}\n',
    Format("vw"): b"1 | c d\n",
    Format("csv"): b'label,a\n1,"x,y"\n',
    Format("libsvm"): b"1 1:1\n",
    Format("json"): b'{"label": 1, "features": {"refused, to name a field": 1e99}}',
}


def compile_kernels() -> None:
    learner = Learner(Resolved.model_validate({"max_features": 2}))
    encoder = learner.encoder(Limits())
    for form, sample in SAMPLES.items():
        try:
            for batch in formats.read(io.BytesIO(sample), form, encoder, True):
                learner.learn(batch)
                learner.score(batch)
                list(learner.explain(batch))
        except InvalidInput:
            continue
    learner.probabilities(read_candidates(b"null", [b"null"], encoder))
    learner.weights_of(["a=x"])
    Selection(learner, top=1)
