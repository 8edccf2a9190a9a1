"""Draws the `whole` suite's result."""

NAMES = {
    "melmill": "melmill, on Ray",
    "floor": "only decoding, with soundfile",
    "plain-ray": "Ray Data around Lhotse's Fbank",
    "numpy": "Lhotse, NumPy storage",
    "lilcom": "Lhotse, lilcom",
    "kaldifeat": "Lhotse in batches, kaldifeat",
}


def draw(bench, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    keys = {label: f"{bench.hours:g} h, seconds: {name}" for name, label in NAMES.items()}
    seconds = {label: bench.results[key] for label, key in keys.items() if key in bench.results}
    labels = sorted(seconds, key=seconds.get, reverse=True)
    axes = (figure := Figure(figsize=(7.5, 0.8 + 0.3 * len(labels)), layout="constrained")).subplots()
    colors = ["#2b6cb0" if label == NAMES["melmill"] else "#a0aab8" for label in labels]
    axes.bar_label(
        axes.barh(labels, [seconds[label] for label in labels], color=colors), fmt="%.0f", padding=3
    )
    axes.set_xlabel(f"seconds for {bench.hours:g} hours of FLAC on 2 cores, start-up included")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
