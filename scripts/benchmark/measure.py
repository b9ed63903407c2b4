"""Times gatelab beside Envoy Gateway's quick start by hand, and holds the medians against the goals."""

import argparse
import concurrent.futures
import contextlib
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import serving
import workload

HERE = Path(__file__).resolve().parent
FOUR_SUITES = ["tls-passthrough", "cors", "grpc", "cross-namespace"]
BASELINE = "by-hand-first-reply"
# The most that each measurement may take, as a multiple of another.
GOALS = [
    ("kind-first-reply", BASELINE, 0.4),
    ("kind-four-suites", BASELINE, 0.5),
    ("local-first-reply", BASELINE, 0.08),
    ("warm-four-suites", BASELINE, 0.03),
    ("watch-save", BASELINE, 0.008),
    ("serve-save", BASELINE, 0.01),
    ("explain-warm", BASELINE, 0.003),
    ("check-1000", BASELINE, 0.35),
    ("check-100-policies", "check-100", 2),
    ("diff-100", "check-100", 1.2),
    ("diff-1000", "check-1000", 1.2),
    ("diff-1000-ingresses", "diff-1000", 1.25),
    ("check-1000", "check-100", 10),
    ("render-again", "check-100", 0.1),
]
# The most memory that gatelab's own processes may use, in MiB.
MEMORY_GOALS = [("check-1000", 150), ("diff-100", 200), ("diff-1000", 200), ("read-5000", 200)]


class Sample(TypedDict):
    seconds: float
    busySeconds: float
    peakMiB: int
    output: str
    figures: NotRequired[dict[str, float]]


def own_peak_mib(pid: int) -> float:
    """The peak memory of the gatelab processes in this tree, without the programs that they run."""
    total = 0.0
    with contextlib.suppress(OSError):
        process = Path("/proc", str(pid))
        if (process / "exe").samefile(os.environ["GATELAB_BIN"]):
            lines = (process / "status").read_text().splitlines()
            total += sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM:"))
            for children in process.glob("task/*/children"):
                total += sum(own_peak_mib(int(child)) for child in children.read_text().split())
    return total


def busy_seconds() -> float:
    """The processor time of the whole machine, which unlike any one process's includes containers and short lives."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def timed(*command: str | Path) -> Sample:
    """Runs a command that has to succeed, since the time of a failure means nothing."""
    with tempfile.TemporaryFile("w+") as output:
        began, busy, peak, ended = time.monotonic(), busy_seconds(), 0.0, threading.Event()

        def follow_memory(pid: int) -> None:
            nonlocal peak
            while not ended.wait(0.1):
                peak = max(peak, own_peak_mib(pid))

        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
            threading.Thread(target=follow_memory, args=[process.pid], daemon=True).start()
            process.wait()
        seconds, busy = time.monotonic() - began, busy_seconds() - busy
        ended.set()
        output.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{output.read()}")
        return {"seconds": round(seconds, 2), "busySeconds": round(busy, 2), "peakMiB": round(peak), "output": output.read()}


def gatelab(*arguments: str | Path) -> Sample:
    return timed(os.environ["GATELAB_BIN"], *arguments)


@contextlib.contextmanager
def sandboxes_removed() -> Iterator[None]:
    try:
        yield
    finally:
        for sandbox in Path(os.environ["GATELAB_STATE"]).glob("sandboxes/*/"):
            gatelab("down", sandbox.name)


def by_hand() -> Sample:
    name, kubeconfig = f"by-hand-{os.getpid()}", "by-hand.kubeconfig"
    try:
        return timed(HERE / "by-hand", name, kubeconfig)
    finally:
        timed("kind", "delete", "cluster", "--name", name, "--kubeconfig", kubeconfig)


def first_reply(provider: str) -> Sample:
    """The sandbox is kept so that, as in the baseline, its removal is not timed."""
    with sandboxes_removed():
        return gatelab("run", HERE / "first-reply.yaml", "--provider", provider, "--keep")


def preloaded(measurement: Callable[[], Sample]) -> Sample:
    """With a node image that holds the stack's images, which is removed again."""
    image = gatelab("cache", "fetch", "--preload")["output"].split()[-1]
    try:
        return measurement()
    finally:
        timed("docker", "rmi", image)


def warm_four_suites() -> Sample:
    with sandboxes_removed():
        gatelab("up", "warm", "--provider", "local")
        return gatelab("run", *FOUR_SUITES, "--sandbox", "warm")


def watch_save() -> Sample:
    """From the save that reroutes one route of 100 to the end of its verdict."""
    routes = Path("routes.yaml")
    routes.write_text(workload.many_routes(100))
    command = [os.environ["GATELAB_BIN"], "check", routes, "--provider", "local", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:

        def verdict() -> str:
            return "".join(itertools.takewhile(lambda line: "waiting for a save" not in line, process.stdout or []))

        try:
            verdict()
            # Nobody saves sooner, and gatelab first reads the files once more.
            time.sleep(1)
            edited, began, busy = workload.many_routes(100, first_backend="app-1"), time.monotonic(), busy_seconds()
            routes.write_text(edited)
            output = verdict()
            seconds, busy = time.monotonic() - began, busy_seconds() - busy
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    if "PASS" not in output or "-> 200 from app-1" not in output:
        sys.exit(f"the save did not show as one rerouted request:\n{output}")
    return {"seconds": round(seconds, 2), "busySeconds": round(busy, 2), "peakMiB": 0, "output": output}


def serve_save() -> Sample:
    return {"seconds": round(serving.seconds_to_a_new_answer(), 2), "busySeconds": 0, "peakMiB": 0, "output": ""}


def serve_traffic() -> Sample:
    return {"seconds": 0, "busySeconds": 0, "peakMiB": 0, "output": "", "figures": serving.traffic()}


def explain_warm() -> Sample:
    Path("routes.yaml").write_text(workload.many_routes(100))
    with sandboxes_removed():
        gatelab("check", "routes.yaml", "--provider", "local", "--keep", "--sandbox", "warm")
        result = gatelab("explain", "http://app-7.test/app-7", "routes.yaml", "--sandbox", "warm")
    if "200 from" not in result["output"]:
        sys.exit(f"the request reached no backend:\n{result['output']}")
    return result


def check(routes: int, with_policies: bool = False) -> Sample:
    Path("routes.yaml").write_text(workload.many_routes(routes, with_policies))
    result = gatelab("check", "routes.yaml", "--provider", "local", "--json", "check.json")
    probed = json.loads(Path("check.json").read_text())["runs"][0]["probed"]
    if probed["matches"] != routes:
        sys.exit(f"check probed {probed['matches']} of {routes} routes")
    return result


def render_again() -> Sample:
    """A Flux repository of 100 releases, after an edit to one of them that no earlier round has made."""
    release, name = workload.flux_repository(Path("fleet"), 100), f"edit-{time.time_ns()}"
    gatelab("render", "fleet")
    release.write_text(release.read_text().replace("app-0", name))
    result = gatelab("render", "fleet")
    if result["output"].count("kind: HTTPRoute") != 100 or name not in result["output"]:
        sys.exit("render did not print the 100 routes with the edit")
    return {**result, "output": ""}


def read_cluster() -> Sample:
    """A snapshot of a cluster that has 5,000 routes, each with a Service."""
    with sandboxes_removed():
        gatelab("up", "live", "--provider", "local", "--no-controller")
        kubeconfig = gatelab("kubeconfig", "live")["output"].strip()
        documents = workload.many_routes(5000).split("---\n")[1:]
        parts = [Path(f"part-{number}.yaml") for number in range(8)]
        for number, part in enumerate(parts):
            part.write_text("".join(documents[number :: len(parts)]))
        with concurrent.futures.ThreadPoolExecutor(len(parts)) as pool:
            list(pool.map(lambda part: timed("kubectl", "--kubeconfig", kubeconfig, "--cache-dir=kubectl", "create", "--validate=false", "-f", part), parts))
        result = gatelab("render", "--kubeconfig", kubeconfig)
    if result["output"].count("kind: HTTPRoute") != 5000:
        sys.exit("render did not print the 5,000 routes")
    return {**result, "output": ""}


def diff(routes: int, ingresses: int = 0) -> Sample:
    """The change reroutes one route, and removes all the Ingresses."""
    Path("before.yaml").write_text(workload.many_routes(routes) + workload.many_ingresses(ingresses))
    Path("after.yaml").write_text(workload.many_routes(routes, first_backend="app-1"))
    result = gatelab("diff", "before.yaml", "after.yaml", "--provider", "local", "--fail-on", "error", "--json", "diff.json")
    changes = [each["change"] for each in json.loads(Path("diff.json").read_text())["runs"][0]["findings"] if "change" in each]
    if changes.count("rerouted") != 1 + bool(ingresses) or (not ingresses and len(changes) > 1):
        sys.exit(f"diff found {changes} where one route was rerouted")
    return result


MEASUREMENTS = {
    BASELINE: by_hand,
    "kind-first-reply": lambda: first_reply("kind"),
    "kind-first-reply-preloaded": lambda: preloaded(lambda: first_reply("kind")),
    "kind-four-suites": lambda: gatelab("run", *FOUR_SUITES, "--provider", "kind"),
    "local-first-reply": lambda: first_reply("local"),
    "warm-four-suites": warm_four_suites,
    "watch-save": watch_save,
    "serve-save": serve_save,
    "serve-traffic": serve_traffic,
    "explain-warm": explain_warm,
    "check-100": lambda: check(100),
    "check-100-policies": lambda: check(100, with_policies=True),
    "diff-100": lambda: diff(100),
    "check-1000": lambda: check(1000),
    "diff-1000": lambda: diff(1000),
    "diff-1000-ingresses": lambda: diff(1000, ingresses=1000),
    "render-again": render_again,
    "read-5000": read_cluster,
}


def measure(names: list[str], rounds: int) -> dict[str, list[Sample]]:
    """Rounds take turns over the measurements, so that a slow spell of the machine falls on all alike."""
    # A user's earlier run would have left the saved etcd data.
    for provider in {"kind" if "kind" in name else "local" for name in names if name != BASELINE}:
        first_reply(provider)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for number in range(1, rounds + 1):
        for name in names:
            samples[name].append(MEASUREMENTS[name]())
            print(f"round {number} of {rounds}: {name} took {samples[name][-1]['seconds']} s", file=sys.stderr)
    return samples


def summarise(samples: dict[str, list[Sample]]) -> dict[str, Any]:
    seconds = {name: statistics.median(each["seconds"] for each in runs) for name, runs in samples.items()}
    goals = []
    for name, other, limit in GOALS:
        if name in seconds and other in seconds:
            goals.append((f"{name} / {other}", seconds[name] / seconds[other], limit))
    for name, limit in MEMORY_GOALS:
        if name in samples:
            goals.append((f"{name}, gatelab's own MiB", max(each["peakMiB"] for each in samples[name]), limit))
    return {
        "seconds": seconds,
        "busySeconds": {name: statistics.median(each["busySeconds"] for each in runs) for name, runs in samples.items()},
        "figures": {
            f"{name}, {figure}": statistics.median(each["figures"][figure] for each in runs)
            for name, runs in samples.items()
            for figure in runs[0].get("figures", {})
        },
        "goals": [{"name": n, "measured": round(m, 3), "limit": limit, "met": m <= limit} for n, m, limit in goals],
        "cores": os.cpu_count(),
        "samples": samples,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the medians, and every sample's output")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N", help="default: 3")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, metavar="NAME", help=", ".join(MEASUREMENTS))
    options = parser.parse_args()
    report = options.json and options.json.open("w")
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GATELAB_STATE"] = os.path.join(folder, "state")
        summary = summarise(measure(options.only or list(MEASUREMENTS), options.rounds))

    for name, seconds in summary["seconds"].items():
        busy = summary["busySeconds"][name]
        if seconds:
            print(f"{name:44}{seconds:8.2f} s" + (f", with {busy:.1f} s of processor time" if busy else ""))
    for name, figure in summary["figures"].items():
        print(f"{name:44}{figure:8.2f}")
    for goal in summary["goals"]:
        print(f"{goal['name']:44}{goal['measured']:8.3g}   goal {goal['limit']}: {'met' if goal['met'] else 'MISSED'}")
    if report:
        with report:
            json.dump(summary, report, indent=2)


if __name__ == "__main__":
    main()
