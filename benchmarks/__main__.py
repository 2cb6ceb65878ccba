"""Print our time, each peer's, the ratio, and the gap between the answers.

python -m benchmarks [word ...] runs the contests whose subject or title holds any of the words.
"""

import importlib
import os
import pkgutil
import sys

# Every library gets one thread; these are read when it loads.
for variable in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"
os.environ["POLARS_MAX_THREADS"] = "1"

ROW = "| {:<58} | {:>9} | {:<34} | {:>9} | {:>7} | {:>12} | {:>7} |"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def print_contest(title: str, contest) -> None:
    from benchmarks.contest import NotInstalled

    our_seconds, our_answer = contest.timer(contest.ours)
    for peer in contest.peers:
        try:
            seconds, answer = peer.measure()
        except NotInstalled:
            cells = ["skipped", "", "", ""]
        else:
            ratio = seconds / our_seconds
            target = ""
            if peer.target is not None:
                target = f"{peer.target:.3g}x" + (" MISSED" if ratio < peer.target else "")
            shown = f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"
            cells = [duration(seconds), shown, target, f"{peer.gap(our_answer, answer):.0e}"]
        print(ROW.format(title, duration(our_seconds), peer.name, *cells), flush=True)


def main(words: list[str]) -> None:
    from benchmarks import contests
    from factorkit.panel import carrying

    header = ROW.format("Work", "Ours", "Peer", "Its time", "Ratio", "Target", "Gap")
    print(header, "".join(c if c == "|" else "-" for c in header), sep="\n")
    for subject in pkgutil.iter_modules(contests.__path__):
        module = importlib.import_module(f"benchmarks.contests.{subject.name}")
        for title, prepare in module.CONTESTS.items():
            if not words or any(
                word.lower() in f"{subject.name} {title}".lower() for word in words
            ):
                # Each new panel is searched for the latest fills, which other contests leave.
                for kept in carrying._recent.values():
                    kept.clear()
                print_contest(title, prepare())


if __name__ == "__main__":
    main(sys.argv[1:])
