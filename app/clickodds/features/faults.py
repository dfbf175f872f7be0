"""The words for what a kernel refused."""

from clickodds.errors import InvalidInput, Malformed, quote
from clickodds.features.batch import ROOT, Batch, Fault
from clickodds.features.names import path_of
from clickodds.features.terms import MAX_NAME_BYTES
from clickodds.settings import MIB, Limits

CAUSES = {
    Fault.LABEL: "{label} is no label; a click is 1 or true, anything else 0, -1 or false",
    Fault.NO_LABEL: "the event has no label; a click is 1, anything else 0",
    Fault.WEIGHT: "a weight is a number from 0 to {limits.max_magnitude:g}, not {weight}",
    Fault.NOT_A_NUMBER: "{text} is not a number",
    Fault.MAGNITUDE: "the number is beyond +-{limits.max_magnitude:g} (max_magnitude); "
    "send an identifier as a string, or list the field under categorical",
    Fault.LONG_TEXT: "a name or value is over {limits.max_text_bytes} bytes (max_text_bytes)",
    Fault.LONG_NAMES: f"the names of the event's features take over {MAX_NAME_BYTES // MIB} MiB",
    Fault.TOO_MANY: "the event has more than {most} features after crossing ({setting})",
    Fault.NESTING: "nested more than {limits.max_nesting} levels deep (max_nesting)",
    Fault.SHAPE: "must be an object, or a list of strings",
    Fault.VW_HEADER: "unexpected {text}; a line is `[label [weight]] [tag]|namespace feature ...`",
    Fault.NO_COLON: "expected index:value, not {text}",
}
FIELDS = {Fault.LABEL: "label", Fault.NO_LABEL: "label", Fault.WEIGHT: "weight"}


def refusal(batch: Batch, code: int, limits: Limits, max_features: int) -> InvalidInput:
    """The error for a fault. `batch.head` says which event it is about, for the reader to add."""
    fault, head = Fault(code), batch.head[0]
    event = batch.events[head["fault_event"]]
    text = batch.text[head["fault_at"] :][: head["fault_size"]].tobytes()
    cause = CAUSES[fault].format(
        text=quote(text),
        label=quote(text) if text else f"{event['label']:g}",
        weight=quote(text) if text else f"{event['weight']:g}",
        limits=limits,
        most=min(limits.max_event_features, max_features),
        setting="max_features"
        if max_features < limits.max_event_features
        else "max_event_features",
    )
    error = Malformed(cause) if fault >= Fault.VW_HEADER else InvalidInput(cause)
    if head["fault_cell"] != ROOT:
        return error.at(field=path_of(batch, int(head["fault_cell"]))[:100])
    if fault == Fault.SHAPE:
        return error.at(field="features")
    return error.at(field=FIELDS[fault]) if fault in FIELDS else error
