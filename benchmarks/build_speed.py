"""Builds other people's projects with setup.py and with Fatwood, and compares."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import inline, report, scaling
from benchmarks.measure import Cost, total
from benchmarks.peer import Peer, environment
from benchmarks.projects import LARGE, PROJECTS, Project, edit
from benchmarks.rules import Rules
from tools.fetch import store
from tools.migrate.environment import Environment

ARCHS = "8.0;8.6;9.0"
Results = dict[str, tuple[Cost, Cost]]  # Case: the peer's cost, and ours.


def cpu_cases(project: Project, peer: Peer, ours: Rules) -> Results:
    peer_build = peer.build()
    ours.forget()
    from_nothing = ours.build()
    ours.edit_every_source()
    cached = ours.build()

    def edit_each(side: Peer | Rules) -> Cost:
        costs = []
        for name in project.edited:
            edit(side.root / name)
            costs.append(side.build())
        return total(costs)

    return {
        "CPU, precompiled headers cached": (peer_build, cached),
        "CPU, nothing cached": (peer_build, from_nothing),
        "Edit one .cpp": (edit_each(peer), edit_each(ours)),
    }


def operator_speed(project: Project, peer: Peer, ours: Rules, env: Environment) -> list[str]:
    """Runs both builds by turns, so that a busy spell of the machine hits both."""
    script = Path(__file__).with_name("time_operators.py")
    best: dict[str, list[float]] = defaultdict(lambda: [float("inf")] * 2)
    for _ in range(3):
        for side, libraries in enumerate([sorted(peer.root.glob("*/*_cpu.so")), ours.libraries()]):
            command = [str(word) for word in (env.python, script, project.name, *libraries)]
            for name, time in json.loads(
                subprocess.check_output(command, env=env.variables)
            ).items():
                best[name][side] = min(best[name][side], time)
    return [f"{name}: {ours / gcc:.2f} times g++'s run time" for name, (gcc, ours) in best.items()]


def cuda_cases(peer: Peer, ours: Rules, env: Environment, with_clang: bool) -> Results:
    def build(config: str) -> Cost:
        cost = ours.build(f"--config={config}", f"--cuda_archs={ARCHS}")
        for library in (path for path in ours.libraries() if "version" not in path.name):
            listing = subprocess.check_output(
                [f"{env.cuda}/bin/cuobjdump", "-lelf", "-lptx", library], stderr=subprocess.DEVNULL
            )
            found = [f"{n[:-1]}.{n[-1]}" for n in re.findall(r"sm_(\d+)", listing.decode())]
            if ";".join(found) != ARCHS:
                raise RuntimeError(f"{library} has the architectures {found}")
        return cost

    peer.clean()
    peer_build = peer.build(ARCHS)
    ours.forget("--config=cuda")
    results = {"CUDA, nvcc, nothing cached": (peer_build, build("cuda"))}
    if with_clang:
        build("cuda_clang")
        ours.edit_every_source()
        results["CUDA, clang, headers cached"] = (peer_build, build("cuda_clang"))
    return results


def large_cases(folder: Path, env: Environment, jobs: int) -> Results:
    peer, ours = Peer(LARGE, folder / "peer", env, jobs), Rules(LARGE, folder / "rules", jobs)
    with ours.workspace:
        cases = cpu_cases(LARGE, peer, ours)
    return {f"{LARGE.name}: {case}": costs for case, costs in cases.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="build_speed", description=__doc__)
    parts = ["cpu", "cuda", "clang", "inline", "large", "scaling"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    names = [project.name for project in PROJECTS]
    parser.add_argument("--projects", nargs="+", choices=names, default=names)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--chart", type=Path, help="where to write an SVG")
    options = parser.parse_args()
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    projects = [project for project in PROJECTS if project.name in options.projects]

    results: list[Results] = []
    others: Results = {}  # Cases that are no sum over the projects.
    notes = [f"{options.jobs} jobs; " + subprocess.getoutput("g++ --version").splitlines()[0]]
    with contextlib.ExitStack() as stack:
        # Beside the store, so that its files can be linked and not copied.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=store.cache_folder())))
        env = environment(folder / "environment")
        for project in projects if {"cpu", "cuda", "clang"} & {*options.only} else []:
            peer = Peer(project, folder / project.name / "peer", env, options.jobs)
            ours = Rules(project, folder / project.name / "rules", options.jobs)
            results.append({})
            with ours.workspace:
                if "cpu" in options.only:
                    results[-1] |= cpu_cases(project, peer, ours)
                    idle = min(ours.build().seconds for _ in range(3))
                    notes.append(f"{project.name}, nothing changed: {idle:.2f} s")
                    notes += operator_speed(project, peer, ours, env)
                if {"cuda", "clang"} & {*options.only}:
                    results[-1] |= cuda_cases(peer, ours, env, "clang" in options.only)
            store.progress(f"{project.name}: {results[-1]} {notes}")
        if "inline" in options.only:
            others |= inline.cases(env)
        if "large" in options.only:
            others |= large_cases(folder / LARGE.name, env, options.jobs)
        if "scaling" in options.only:
            notes += scaling.switching(folder / "switching") + scaling.analysis(folder / "analysis")
            notes += scaling.test_start(folder / "test_start", env)

    rows = [
        report.Row(case, [each[case][0] for each in results], [each[case][1] for each in results])
        for case in (results[0] if results else ())
    ]
    rows += [report.Row(case, costs[:1], costs[1:]) for case, costs in others.items()]
    if rows:
        print(report.table(rows, [project.name for project in projects]), end="\n\n")
        if options.chart:
            options.chart.write_text(report.chart(rows))
    print("\n".join(notes))


if __name__ == "__main__":
    main()
