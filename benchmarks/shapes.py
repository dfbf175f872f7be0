"""Generated events of several shapes, written in each format that a program reads.

An event is a tree whose leaves are Arrow columns, so that millions are written in seconds.
"""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

DATA = Path(__file__).parents[1] / os.environ.get("CLICKODDS_TEST_DATA", "../shared/data")
BLOCK = 100_000
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
CARDINALITIES = np.geomspace(4, 400_000, 39)
CITIES = ["Zürich", "São Paulo", "東京", "Москва", 'the "Big" Apple', "Αθήνα", "🙂 town", "a\\b"]


def hex_ids(numbers):
    """Eight hex digits each, as in Criteo's logs."""
    mixed = numbers.astype(np.uint64) * 2654435761 % 2**32
    digits = HEX[(mixed[:, None] >> np.arange(28, -4, -4, dtype=np.uint64)) & 15]
    return pa.array(digits.view("S8").ravel()).cast(pa.string())


def popular(random, size, cardinality):
    """Ranks that follow Zipf's law."""
    return (cardinality ** random.random(size)).astype(np.int64)


def _categories(random, size, cardinalities):
    ranks = [popular(random, size, cardinality) for cardinality in cardinalities]
    margin = sum(np.sin(rank * (field + 1.0)) for field, rank in enumerate(ranks)) / 5 - 1.3
    labels = random.random(size) < 1 / (1 + np.exp(-margin))
    return labels, [hex_ids(rank + field * 10**7) for field, rank in enumerate(ranks)]


def categorical(random, size, first):
    labels, columns = _categories(random, size, CARDINALITIES)
    return labels, {"features": {f"C{field}": column for field, column in enumerate(columns)}}


def ever_new(random, size, first):
    """The same, with one field whose values never repeat."""
    labels, event = categorical(random, size, first)
    event["features"]["C38"] = hex_ids(np.arange(first, first + size))
    return labels, event


def numeric(random, size, first):
    """Criteo's rows, drawn at random, with fresh identifiers in three fields."""
    names = ["label", *(f"I{n}" for n in range(13)), *(f"C{n}" for n in range(26))]
    table = pyarrow.csv.read_csv(
        DATA / "criteo.tsv",
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names[14:], pa.string()), strings_can_be_null=True
        ),
    )
    table = table.take(random.integers(len(table), size=size))
    features = {name: table[name].combine_chunks() for name in names[1:]}
    features |= {name: hex_ids(popular(random, size, 1e6)) for name in ("C2", "C11", "C20")}
    return table["label"].to_numpy() == 1, {"features": features}


def sparse(random, size, first):
    """Sixty words of a large vocabulary, each with a tf-idf value."""
    words = [popular(random, size, 2000) * 60 + slot for slot in range(60)]
    values = [pa.array(np.round(random.random(size) / 4 + 0.001, 6)) for _ in words]
    return np.sin(words[0]) + random.normal(size=size) > 0, list(zip(words, values, strict=True))


def nested(random, size, first):
    labels, columns = _categories(random, size, CARDINALITIES[::2])
    leaves = [{f"f{n}": column for n, column in enumerate(columns[at::4])} for at in range(4)]
    price = pa.array(np.round(random.lognormal(3, 1, size), 2))
    ad = leaves[0] | {"price": price, "seller": leaves[1]}
    return labels, {"features": {"ad": ad, "user": leaves[2] | {"device": leaves[3]}}}


def crossed(random, size, first):
    """Ten fields of context, crossed with ten of the item."""
    labels, columns = _categories(random, size, np.tile(np.geomspace(2, 300, 10), 2))
    context = {f"u{n}": column for n, column in enumerate(columns[:10])}
    return labels, {
        "context": context,
        "features": {f"i{n}": c for n, c in enumerate(columns[10:])},
    }


def escaped(random, size, first):
    """Non-ASCII and quoted text, escaped as Python's json.dumps does it."""
    labels, columns = _categories(random, size, CARDINALITIES[::2])
    cities = pa.array([json.dumps(city)[1:-1] + " " for city in CITIES])
    texts = [join(cities.take(np.full(size, n % len(CITIES))), c) for n, c in enumerate(columns)]
    return labels, {"features": {f"caf\\u00e9 {n}": text for n, text in enumerate(texts)}}


def join(*parts, nulls="emit_null"):
    texts = [part if isinstance(part, str) else pc.cast(part, pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "", null_handling=nulls)


def _json(tree):
    if not isinstance(tree, dict):
        return pc.fill_null(
            join('"', tree, '"') if tree.type == pa.string() else join(tree), "null"
        )
    members = [
        (", " * bool(n) + f'"{name}": ', _json(v)) for n, (name, v) in enumerate(tree.items())
    ]
    return join("{", *(part for member in members for part in member), "}")


def _words(fields):
    if isinstance(fields, list):
        return [join(" ", pa.array(words), ":", values) for words, values in fields]
    return [join(f" {n}{'=' if v.type == pa.string() else ':'}", v) for n, v in fields.items()]


def lines(form, labels, event):
    """One line for each event. `vw-json` and `vw-tsv` are spelled as VW needs them."""
    signs, bits = pa.array(np.where(labels, 1, -1)), pa.array(labels.astype(int))
    if form == "ndjson":
        parts = [_json({"label": bits} | event)]
    elif form == "vw-json":
        parts = [_json({"_label": signs} | event)]
    elif form == "libsvm":
        parts = [signs, *_words(event)]
    elif form == "vw":
        spaces = event if isinstance(event, dict) else {"features": event}
        parts = [signs]
        for name, fields in spaces.items():
            parts += [" |context" if name == "context" else " |f", *_words(fields)]
    else:
        parts = [signs, *(part for cell in event["features"].values() for part in ("\t", cell))]
    text = join(*parts, "\n", nulls="replace")
    return text.buffers()[2][: pc.sum(pc.binary_length(text)).as_py()]


def blocks(shape, events, seed=0):
    random = np.random.default_rng(seed)
    for first in range(0, events, BLOCK):
        yield shape(random, min(BLOCK, events - first), first)


def table(labels, event):
    return pa.table({"label": labels.astype(int)} | event["features"])


def write(folder, shape, form, events):
    """A file of the same events whatever the format. It is written once."""
    path = folder / f"{shape.__name__}-{events}.{form}"
    if path.exists():
        return path
    if form == "parquet":
        whole = pa.concat_tables(table(*block) for block in blocks(shape, events))
        pyarrow.parquet.write_table(whole, path, row_group_size=BLOCK)
        return path
    with path.open("wb") as file:
        for number, (labels, event) in enumerate(blocks(shape, events)):
            if form.endswith("tsv") and not number:
                label = "label" if form == "tsv" else "_label"
                file.write("\t".join([label, *event["features"]]).encode() + b"\n")
            file.write(lines(form, labels, event))
        file.flush()
        os.fsync(file.fileno())
    return path


def dicts(shape, events):
    return [
        json.loads(line)
        for block in blocks(shape, events)
        for line in lines("ndjson", *block).to_pybytes().splitlines()
    ]
