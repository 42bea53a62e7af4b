"""Formats the benchmark results as Markdown tables and an SVG chart."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from networks import Size

PEER_TITLES = {
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "ncnn": "ncnn",
    "pytorch": "PyTorch",
    "litert": "LiteRT",
}
# oneDNN runs only the convolutions, so it is shown but is never the fastest peer.
TITLES = {**PEER_TITLES, "onednn": "oneDNN, convolutions only"}
TABLE_SIZE_SUFFIX = " at the table's size"


@dataclass
class Result:
    """The field names are JSON keys. The dictionaries are keyed by peer, or by the form that Octavo ran."""

    network: str
    group: str
    size: Size
    table_size: Size
    gmac: float
    forms: dict[str, str] = field(default_factory=dict)
    rounds: dict[str, list[float]] = field(default_factory=dict)
    ms: dict[str, float] = field(default_factory=dict)
    start_ms: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float | None] = field(default_factory=dict)  # RMS error divided by the tolerance
    left_out: dict[str, str] = field(default_factory=dict)  # error messages

    def is_inexact(self, name: str) -> bool:
        return (self.errors.get(name) or 0) > 1

    def has_octavo_failed(self) -> bool:
        failed_names = [*self.left_out, *filter(self.is_inexact, self.errors)]
        return any(name not in TITLES for name in failed_names)

    def find_fastest_peer(self) -> str | None:
        return min((name for name in self.ms if name in PEER_TITLES), key=self.ms.__getitem__, default=None)

    def compute_speedup_over(self, peer: str | None, form: str) -> float | None:
        return self.ms[peer] / self.ms[form] if peer in self.ms and form in self.ms else None

    def compute_speedup(self, form: str) -> float | None:
        return self.compute_speedup_over(self.find_fastest_peer(), form)

    def compute_time_per_pixel_ratio(self, form: str) -> float | None:
        if form + TABLE_SIZE_SUFFIX not in self.ms:
            return None
        return self.ms[form] / self.ms[form + TABLE_SIZE_SUFFIX] * math.prod(self.table_size) / math.prod(self.size)

    def compute_fraction_of_peak(self, form: str, peak_gmacs: float | None) -> float | None:
        return 1e3 * self.gmac / peak_gmacs / self.ms[form] if peak_gmacs and self.gmac and form in self.ms else None


Metric = Callable[[Result, str], float | None]


def list_peers_and_forms(results: list[Result]) -> tuple[list[str], list[str]]:
    names = dict.fromkeys(name for result in results for name in result.ms if not name.endswith(TABLE_SIZE_SUFFIX))
    return [name for name in TITLES if name in names], [name for name in names if name not in TITLES]


def get_title(name: str) -> str:
    return TITLES.get(name, f"Octavo {name}")


def format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def format_table(heading: str, rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return heading + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tabulate_by_network(results: list[Result], names: list[str], metric: Metric) -> list[list[str]]:
    """Returns no rows if `metric` is None for every result."""
    if all(metric(result, name) is None for result in results for name in names):
        return []
    rows = [[result.network, *(format_number(metric(result, name)) for name in names)] for result in results]
    return [["Network", *map(get_title, names)], *rows]


def tabulate_by_group(results: list[Result], forms: list[str], metric: Metric) -> list[list[str]]:
    """Returns the geometric mean and minimum of `metric` per group and overall, or no rows if it has no values."""
    groups = {result.group: [member for member in results if member.group == result.group] for result in results}
    if len(groups) > 1:
        groups["**all**"] = results
    rows = []
    for form in forms:
        for group, members in groups.items():
            if values_by_network := {member.network: value for member in members if (value := metric(member, form))}:
                worst_network = min(values_by_network, key=values_by_network.__getitem__)
                mean, coverage_text = (
                    statistics.geometric_mean(values_by_network.values()),
                    f"{len(values_by_network)} of {len(members)}",
                )
                rows.append(
                    [
                        group,
                        form,
                        coverage_text,
                        format_number(mean),
                        f"{format_number(values_by_network[worst_network])}, {worst_network}",
                    ]
                )
    return rows and [["Group", "Octavo's form", "Networks", "Geometric mean", "Worst"], *rows]


def tabulate_times(results: list[Result], peers: list[str], forms: list[str]) -> list[list[str]]:
    def format_cell(result: Result, name: str) -> str:
        if name not in result.ms:
            return "-"
        text = (
            f"**{format_number(result.ms[name])}**"
            if name == result.find_fastest_peer()
            else format_number(result.ms[name])
        )
        return text + "†" * result.is_inexact(name) + (f" ({result.forms[name]})" if name in result.forms else "")

    rows = [["Network", "Input", "GMAC", *map(get_title, peers + forms), "Over the fastest peer"]]
    for result in results:
        network_cells = [result.network, "{}x{}".format(*result.size), format_number(result.gmac or None)]
        speedups_text = ", ".join(format_number(result.compute_speedup(form)) for form in forms)
        rows.append([*network_cells, *(format_cell(result, name) for name in peers + forms), speedups_text])
    return rows


def tabulate_omissions(results: list[Result]) -> list[list[str]]:
    networks: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for name, reason in result.left_out.items():
            networks.setdefault((name, " ".join(reason.replace("|", "/").split())), []).append(result.network)
    rows = [[get_title(name), ", ".join(names), reason] for (name, reason), names in networks.items()]
    return rows and [["Runtime", "Networks", "Reason"], *rows]


def format_markdown(results: list[Result], run_metadata: dict[str, object], peak_gmacs: float | None) -> str:
    peers, forms = list_peers_and_forms(results)
    checked_names = [name for name in peers + forms if any(name in result.errors for result in results)]
    sections = {
        "Octavo's speed over the fastest peer:": tabulate_by_group(results, forms, Result.compute_speedup),
        "Octavo's speed over OpenVINO alone:": tabulate_by_group(
            results, forms, lambda result, form: result.compute_speedup_over("openvino", form)
        ),
        "Median milliseconds and each peer's fastest form (bold: the fastest peer; †: inexact output):": tabulate_times(
            results, peers, forms
        ),
        "RMS error divided by the tolerance; above 1 is inexact:": tabulate_by_network(
            results, checked_names, lambda result, name: result.errors.get(name)
        ),
        f"Octavo's speed over the direct limit ({peak_gmacs} GMAC/s):": tabulate_by_network(
            results, forms, lambda result, form: result.compute_fraction_of_peak(form, peak_gmacs)
        ),
        "Octavo's time per pixel over that at the table's size:": tabulate_by_network(
            results, forms, Result.compute_time_per_pixel_ratio
        ),
        "Milliseconds for Octavo to load and plan:": tabulate_by_network(
            results, forms, lambda result, form: result.start_ms.get(form)
        ),
        "Left out:": tabulate_omissions(results),
    }
    header = "".join(f"- {name}: `{value}`\n" for name, value in run_metadata.items())
    return "\n".join([header, *(format_table(heading, rows) for heading, rows in sections.items() if rows)])


def draw_chart(results: list[Result], caption: str, path: Path) -> None:
    """Draws one bar per network: the speedup of Octavo's first form over the fastest peer."""
    import matplotlib
    from matplotlib.figure import Figure

    forms = list_peers_and_forms(results)[1]
    bars = [(result, speedup) for result in results if forms and (speedup := result.compute_speedup(forms[0]))]
    if not bars:
        path.unlink(missing_ok=True)
        return
    figure = Figure(figsize=(8, 1.4 + 0.25 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for group in dict.fromkeys(result.group for result, _ in bars):
        members = [(result, speedup) for result, speedup in bars if result.group == group]
        bar_container = axes.barh(
            [result.network for result, _ in members], [speedup for _, speedup in members], label=group
        )
        labels = [f"{speedup:.2f}, {get_title(result.find_fastest_peer() or '')}" for result, speedup in members]
        axes.bar_label(bar_container, labels, padding=3, fontsize=8)
    axes.invert_yaxis()
    axes.margins(x=0.2, y=0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Octavo's speed over the fastest peer (higher is better)", title=caption, axisbelow=True)
    axes.grid(axis="x", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "octavo"}):
        figure.savefig(path, metadata={"Date": None})
