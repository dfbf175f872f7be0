"""Results as Markdown tables and as a chart."""

from benchmarks.harness import Comparison

HEADINGS = {
    True: "| work | clickodds | peer | its rate | ratio |\n|---|--:|---|--:|--:|",
    False: "| measure | result |\n|---|---|",
}


def row(result):
    if not isinstance(result, Comparison):
        return f"| {result.what} | {result.value} |"
    ours, theirs = (f"{float(f'{rate:.3g}'):,.0f}" for rate in (result.ours, result.theirs))
    cells = (result.work, f"{ours} {result.unit}", result.peer, theirs, f"{result.ratio:.2f}x")
    return f"| {' | '.join(cells)} |"


def tables(results):
    for compared, heading in HEADINGS.items():
        if rows := [row(r) for r in results if isinstance(r, Comparison) == compared]:
            yield "\n".join([heading, *rows])


def chart(results, path):
    from matplotlib.figure import Figure

    peers = [r for r in results if isinstance(r, Comparison) and r.peer.startswith(("VW", "River"))]
    figure = Figure(figsize=(9, 0.24 * len(peers) + 1), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6fdb" if result.ratio >= 1 else "#c4432b" for result in peers]
    names = [result.work.replace("`", "") for result in peers]
    bars = axes.barh(names, [result.ratio for result in peers], color=colours)
    axes.bar_label(
        bars, [f"{r.ratio:.1f}x {r.peer.replace('`', '')}" for r in peers], padding=3, fontsize=8
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times the peer's speed", ylim=(len(peers) - 0.4, -0.6))
    axes.margins(x=0.3)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
