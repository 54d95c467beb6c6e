"""Figures, their targets, and the Markdown tables that hold them."""

import math
import operator
import statistics

_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


def number(value):
    """Three significant digits, and never an exponent."""
    if not value:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def spread(values):
    return f"{number(statistics.median(values))} ({number(min(values))}-{number(max(values))})"


def percentile(values, rank):
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    print("\n".join(lines), end="\n\n", flush=True)


def target(figure, result, comparison, limit, unit=""):
    """A row for `targets`. A list of results is judged by its median."""
    several = isinstance(result, list)
    met = _COMPARISONS[comparison](statistics.median(result) if several else result, limit)
    shown = spread(result) if several else number(result)
    return figure, f"{comparison} {limit:g}{unit}", shown + unit, verdict(met)


def verdict(met):
    return "met" if met else "**missed**"


def targets(*rows):
    table(("Figure", "Target", "Result", ""), rows)


def ratios(results, above, below):
    """Round by round, one host's results over another's."""
    return [a / b for a, b in zip(results[above], results[below], strict=True)]
