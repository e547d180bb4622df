"""A bar for each workload: our speed-up over the fastest peer."""

from .report import unpooled_speedup


def draw(record, path):
    from matplotlib.figure import Figure

    results = [each for each in record["results"] if "speedup" in each]
    speedups, rows = [each["speedup"] for each in results], range(len(results))
    figure = Figure(figsize=(9, 1.3 + 0.22 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.barh(rows, [each - 1 for each in speedups], left=1, color=["C0" if x >= 1 else "C1" for x in speedups])
    if unpooled := [(speedup, row) for row in rows if (speedup := unpooled_speedup(results[row]))]:
        axes.scatter(*zip(*unpooled), marker="|", color="black", label="without the buffer pool", zorder=3)
        figure.legend(loc="outside lower right", fontsize=8, frameon=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("The fastest peer's time over gputensor's")
    axes.set_yticks(rows, [each["workload"] for each in results], fontsize=8)
    axes.set_ylim(len(results), -1)
    figures = [f"{each['speedup']:.2f}x {each['fastest_peer']}" for each in results]
    axes.secondary_yaxis("right").set_yticks(rows, figures, fontsize=8)
    axes.set_title(record["machine"], fontsize=10)
    figure.savefig(path, dpi=110)
    return figure
