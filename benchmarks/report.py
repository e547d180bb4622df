"""The table of results, through rich if it is installed and the output is a terminal."""

import importlib.util
import sys


def duration(seconds):
    scale, unit = next((each for each in [(1, "s"), (1e-3, "ms"), (1e-6, "us")] if seconds >= each[0]), (1e-9, "ns"))
    value = seconds / scale
    return f"{value:.{(value < 10) + (value < 100)}f} {unit}"


def _row(result, names):
    times, goal = result["times"], result.get("goal")
    return [
        result["workload"],
        *(f"{duration(times[name]['median'])} ±{times[name]['spread']:.0%}" if name in times else "" for name in names),
        f"{result['speedup']:.2f}x" if "speedup" in result else "",
        f"{duration(goal['seconds'])}: {'met' if goal['met'] else 'MISSED'}" if goal else "",
    ]


def show(results, names):
    header = ["workload", *names, "speed-up", "goal"]
    rows = [_row(result, names) for result in results]
    if sys.stdout.isatty() and importlib.util.find_spec("rich"):
        import rich.table

        columns = [rich.table.Column(title, justify="right" if index else "left") for index, title in enumerate(header)]
        table = rich.table.Table(*columns)
        for row in rows:
            table.add_row(*row, style="red" if "MISSED" in row[-1] else None)
        rich.print(table)
    else:
        first, *widths = (max(map(len, column)) for column in zip(header, *rows))
        for name, *cells in [header, *rows]:
            print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")
    print("Median time per call, ± the interquartile range. The speed-up is the fastest peer's time over ours.")
