"""Draws docs/speed.svg from the first table of docs/speed.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"

table = next(part for part in (DOCS / "speed.md").read_text().split("\n\n") if part.startswith("|"))
rows = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()[:1:-1]]
names = [row[0].split(", per ")[0] for row in rows]
ratios, floors, goals = (
    [float(row[at].rstrip("x").replace("none", "nan")) for row in rows] for at in (3, 4, 5)
)

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#8fb4d9", label="Sortilege")
axes.plot(floors, names, "|", color="black", markersize=13, label="floor")
axes.plot(goals, names, "o", color="black", fillstyle="none", markersize=5, label="goal")
axes.set(xscale="log", xlabel="times as fast as the fastest peer, on one thread")
axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
figure.legend(loc="outside upper center", ncols=3, frameon=False)
figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
