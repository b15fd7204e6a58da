"""Draws plots as SVG, with gnuplot."""
from collections.abc import Mapping, Sequence
from pathlib import Path

from .model import Plot
from .processes import require_programs, run

# Told apart by shape too, for print and for readers who are colour-blind.
STYLES = ("linecolor '#0072b2' pointtype 7", "linecolor '#d55e00' pointtype 5", "linecolor '#009e73' pointtype 9")


def draw(plot: Plot, series: Mapping[str, Sequence[float]], path: Path) -> None:
    """The x axis is logarithmic. A tick at 0 stands apart, to the left of the others."""
    require_programs(gnuplot="gnuplot-nox")
    places = [x or min(filter(None, plot.ticks)) / 4 for x in plot.ticks]
    ticks = ", ".join(f"'{text}' {x}" for x, text in zip(places, plot.ticks.values())).replace("%", "%%")
    lines = [f"'+' using (X[$0 + 1]):(Y{index}[$0 + 1]) with linespoints title '{name}' "
             f"linewidth 2 pointsize 0.6 {STYLES[index]}" for index, name in enumerate(series)]
    script = [
        "set terminal svg size 720,400 font 'sans-serif,13' background 'white' noenhanced",
        "set output '{}'".format(str(path).replace("'", "''")),
        f"set title '{plot.label}'",
        f"set xlabel '{plot.x_label}' offset 0,0.6", f"set ylabel '{plot.y_label}'",
        "set border 3", "set tics nomirror", "set grid linetype 1 linecolor '#e4e4e4'", "set key below",
        "set logscale x", f"set xtics ({ticks})", f"set xrange [{places[0] / 1.3}:{places[-1] * 1.3}]",
        "set logscale y" if plot.log_y else "set yrange [0:*]",
        f"set samples {len(places)}", f"array X[{len(places)}] = {places}",
        *(f"array Y{index}[{len(places)}] = {list(values)}" for index, values in enumerate(series.values())),
        "plot " + ", ".join(lines),
    ]
    run(("gnuplot", "--default-settings", "-e", "; ".join(script)))
