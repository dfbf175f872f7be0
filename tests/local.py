"""The service in the test's own process, and events that can be told apart in a model."""

import json

from clickodds.formats import Format
from clickodds.model.exports import Selection
from clickodds.service.service import running
from clickodds.settings import ServerSettings


def opened(folder, **settings):
    """It takes no snapshot by itself before it ends."""
    return running(ServerSettings(data_dir=folder, **{"snapshot_interval": 1e6} | settings))


def event(number):
    features = {"id": f"e{number}", "ad": f"a{number % 7}", "price": number % 13 * 1.5}
    return {"label": int(number % 3 == 0), "features": features}


def learn(service, *numbers):
    """One record for each event."""
    for number in numbers:
        service.learn(json.dumps(event(number)).encode(), Format()).result(20)


def learned(service):
    """The numbers of the events in the model, each of which must be there once."""
    learner = service.replica.scorer.learner
    names = [name for page, _ in Selection(learner).pages() for name in page]
    numbers = frozenset(int(name[4:]) for name in names if name.startswith("id=e"))
    assert learner.events == len(numbers)
    return numbers
