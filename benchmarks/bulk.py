"""Many events at once: `train`, `predict`, `send` and batches over HTTP, against VW on a file."""

from benchmarks import shapes
from benchmarks.harness import (
    CLICKODDS,
    VW,
    Comparison,
    cached,
    median,
    post_file,
    process_seconds,
    serving,
    timed,
)

# A shape, our format, the events, and the format and flags with which VW is fastest on that file.
# VW reads neither libsvm nor Parquet, and is given the same events in a format that it does read.
TSV = ["--csv", "--csv_separator", "\\t"]
CASES = [
    (shapes.categorical, "vw", 5_000_000, "vw", []),
    (shapes.categorical, "ndjson", 2_000_000, "vw-json", ["--json"]),
    (shapes.categorical, "tsv", 2_000_000, "vw-tsv", TSV),
    (shapes.categorical, "parquet", 2_000_000, "vw-tsv", TSV),
    (shapes.numeric, "vw", 2_000_000, "vw", []),
    (shapes.numeric, "ndjson", 2_000_000, "vw-json", ["--json"]),
    (shapes.numeric, "tsv", 2_000_000, "vw-tsv", TSV),
    (shapes.sparse, "vw", 2_000_000, "vw", []),
    (shapes.sparse, "libsvm", 2_000_000, "vw", []),
    (shapes.nested, "ndjson", 2_000_000, "vw-json", ["--json"]),
    (shapes.crossed, "vw", 2_000_000, "vw", ["-q", "cf"]),
    (shapes.escaped, "ndjson", 2_000_000, "vw-json", ["--json"]),
]
PEERS = {"vw": "VW", "vw-json": "VW --json", "vw-tsv": "VW --csv"}
SMALL = 10_000


def compare(run, shape, form, events, peer_form, flags):
    ours, theirs = (shapes.write(run.folder, shape, kind, events) for kind in (form, peer_form))
    name, peer, model = f"{shape.__name__} {form}", PEERS[peer_form], run.folder / "model"
    vw = events / process_seconds(*VW, *flags, "-d", cached(theirs), "-f", run.folder / "vw-model")
    label = ["--label", "label"] if form in ("tsv", "parquet") else []
    seconds = process_seconds(*CLICKODDS, "train", cached(ours), *label, "--out", model)
    yield Comparison(f"`train`, {events:,} {name}", events / seconds, peer, vw)

    def over_http(work):
        with serving(run) as server:
            cached(ours)
            return timed(work, server)

    if form != "parquet" and events > SMALL:
        seconds = median(lambda: over_http(lambda server: post_file(server, ours)))
        yield Comparison(f"`/learn` batches, {name}", events / seconds, peer, vw)
    if (shape, form) == CASES[0][:2] and events > SMALL:
        with serving(run) as server:
            seconds = process_seconds(*CLICKODDS, "send", cached(ours), "--url", server.url)
            yield Comparison(f"`send`, {name}", events / seconds, peer, vw)
            scoring = ["-t", "-i", run.folder / "vw-model", "-p", "/dev/stdout"]
            vw = events / process_seconds(*VW[:3], "--quiet", *scoring, "-d", cached(theirs))
            seconds = median(lambda: timed(post_file, server, cached(ours), "/predict"))
            yield Comparison(f"`/predict` batches, {name}", events / seconds, "VW -t", vw)
        seconds = process_seconds(*CLICKODDS, "predict", model, cached(ours))
        yield Comparison(f"`predict`, {name}", events / seconds, "VW -t", vw)


def measure(run):
    for shape, form, events, *peer in CASES:
        if shape is not shapes.numeric or shapes.DATA.is_dir():
            yield from compare(run, shape, form, run.sized(events), *peer)
            for path in run.folder.glob(f"{shape.__name__}-*"):
                path.unlink()
    yield from compare(run, shapes.categorical, "vw", SMALL, "vw", [])
