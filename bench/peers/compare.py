"""Benchmarks Octavo against other runtimes (peers), each on its fastest form of a network, in interleaved rounds."""

import argparse
import json
import platform
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path

from accuracy import compute_relative_error
from networks import DEFAULT_GROUPS, DEFAULT_SIZE, SIZES, Network, Size, expand_groups, read_sizes, scale_size
from ranking import FormRanking
from report import TABLE_SIZE_SUFFIX, Result, draw_chart, format_markdown
from runners import (
    PEER_FORMS,
    OctavoRunner,
    Peer,
    RunError,
    Timer,
    calibrate_for_octavo,
    convert_for_octavo,
    make_onednn_timer,
)

# A peer that is slower than the fastest by this factor is timed in the first round only.
MAX_RETIMED_SLOWDOWN = 1.6


def create_argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench/peers/run", description=__doc__)
    parser.add_argument("models", type=Path, nargs="?", help="a directory of models, instead of the generated ones")
    parser.add_argument("--networks", nargs="+", metavar="NAME", help="networks or groups; default: all")
    parser.add_argument("--float32", action="store_true", help="time every runtime on the unquantized networks")
    parser.add_argument("--forms", nargs="*", help="for Octavo; default: all int8 forms, or float")
    parser.add_argument("--peers", nargs="*", choices=[*PEER_FORMS, "onednn"], help="default: all that apply")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--size", default="table", help="table, WxH, or 10x for ten times the table's pixels")
    parser.add_argument("--isa", choices=["avx2"], help="restrict Octavo, OpenVINO and oneDNN to this instruction set")
    parser.add_argument("--peak", type=float, metavar="GMACS", help="peak multiply-add throughput of one core")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="measurement time per runtime and round")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="directory of Octavo's tools")
    parser.add_argument("--output", type=Path, default=Path("build/peers/result"), help="stem of .md, .json and .svg")
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path("build/peers/cache"),
        help="directory of generated networks, references and rankings",
    )
    parser.add_argument("--probe-only", action="store_true", help="fill the cache and stop; the machine may be busy")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = create_argument_parser()
    args = parser.parse_args()
    if not re.fullmatch(r"table|10x|[1-9]\d*x[1-9]\d*", args.size):
        parser.error(f"--size must be table, 10x or WxH, not {args.size!r}")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    if args.cache.is_file():
        parser.error(f"--cache must be a directory, but {args.cache} is a file")
    if args.forms is None:
        args.forms = ["float"] if args.float32 else ["qdq", "fakequant", "inputq", "tflite", "calibrated"]
    if args.peers is None:
        # Only OpenVINO and oneDNN support --isa, and at 10x some peers need over 10 GiB.
        args.peers = [] if args.size == "10x" else ["openvino", "onednn"] if args.isa else [*PEER_FORMS, "onednn"]
    for tool_name in ("octavo-convert", "octavo-run", "octavo-bench"):
        if args.forms and not args.probe_only and not (args.bin / tool_name).exists():
            parser.error(f"{args.bin / tool_name} does not exist; build Octavo, or pass its directory with --bin")
    sizes = read_sizes(args.models) if args.models else SIZES
    args.networks = expand_groups(args.networks or (list(sizes) if args.models else DEFAULT_GROUPS))
    for name in args.networks:
        if not args.models and name not in SIZES:
            parser.error(f"{name} is not one of the generated networks: {', '.join(SIZES)}")
        if args.models and not Network(args.models, name, DEFAULT_SIZE, args.cache).filter_forms(["qdq", "tflite"]):
            parser.error(f"found neither {name}.qdq.onnx nor {name}.tflite in {args.models}")
    return args


def prepare_networks(args: argparse.Namespace) -> list[Network]:
    directory = args.models or args.cache / "networks"
    if not args.models:
        # A subprocess, so that PyTorch's threads and memory are released before timing starts.
        command = [sys.executable, str(Path(__file__).with_name("generate.py")), str(directory)]
        if subprocess.run([*command, "--networks", *args.networks]).returncode:
            raise RunError("the networks could not be generated")
    sizes = read_sizes(directory)
    return [Network(directory, name, sizes.get(name, DEFAULT_SIZE), args.cache) for name in args.networks]


def get_processor_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    fields = (
        re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", cpuinfo_path.read_text(), re.M)
        if cpuinfo_path.exists()
        else []
    )
    return "{2} (family {0}, model {1})".format(*fields) if len(fields) >= 3 else platform.machine()


def log_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def compute_call_count(target_seconds: float, call_time_ms: float) -> int:
    return max(1, round(target_seconds * 1e3 / call_time_ms))


def resolve_input_size(network: Network, size_option: str) -> Size:
    if network.summary.fixed_size:
        return network.summary.fixed_size
    if size_option in ("table", "10x"):
        return network.table_size if size_option == "table" else scale_size(network.table_size, 10)
    width, height = map(int, size_option.split("x"))
    return width, height


class Comparison:
    def __init__(self, args: argparse.Namespace, peers: list[Peer], temporary_directory: Path) -> None:
        self.args, self.peers, self.temporary_directory = args, peers, temporary_directory

    def create_ranking(self, network: Network, size: Size) -> FormRanking:
        return FormRanking(network, size, get_processor_name(), self.args.float32, self.temporary_directory)

    def fill_cache(self, network: Network) -> None:
        size = resolve_input_size(network, self.args.size)
        for peer, trials in self.create_ranking(network, size).select_candidates(self.peers).items():
            log_progress(
                f"{network.name}: {peer.name}: "
                + ", ".join(trial.error_message or str(trial.configuration) for trial in trials)
            )
            if peer.name == "ncnn":  # the ncnn conversion depends on the input size
                for trial in trials:
                    with suppress(RunError):
                        peer.load_model(network, trial.configuration, size)

    def create_octavo_timers(self, network: Network, result: Result) -> dict[str, Timer]:
        args, timers = self.args, dict[str, Timer]()
        for form in network.filter_forms(args.forms):
            # This form leaves attention in float32, for the sake of the peers.
            if network.group == "attention" and form == "qdq":
                continue
            try:
                model_path = (
                    calibrate_for_octavo(args.bin, network)
                    if form == "calibrated"
                    else convert_for_octavo(args.bin, network, form, args.output.parent)
                )
                runner = OctavoRunner(args.bin, model_path, result.size, args.threads, args.isa)
                if form != "tflite":
                    output_path, trial_size = (
                        self.temporary_directory / "output.npy",
                        network.get_trial_size(result.size),
                    )
                    runner.save_output(output_path, network.get_input_shape(trial_size))
                    result.errors[form] = compute_relative_error(output_path, network, form, trial_size)
            except RunError as error:
                result.left_out[form] = str(error)
                continue
            timers[form] = runner
            if args.size == "10x" and result.size != result.table_size:
                timers[form + TABLE_SIZE_SUFFIX] = OctavoRunner(
                    args.bin, model_path, result.table_size, args.threads, args.isa
                )
        return timers

    def create_peer_timers(self, network: Network, result: Result) -> dict[str, Timer]:
        timers: dict[str, Timer] = {}
        ranking = self.create_ranking(network, result.size)
        candidates = ranking.select_candidates(self.peers)
        for peer in self.peers:
            try:
                if peer not in candidates:
                    raise RunError("the network has no form that this peer supports")
                fastest_trial = ranking.load_fastest(peer, candidates[peer])
            except RunError as error:
                result.left_out[peer.name] = str(error)
                continue
            timers[peer.name] = peer
            result.forms[peer.name], result.errors[peer.name] = (
                str(fastest_trial.configuration),
                fastest_trial.relative_error,
            )
        return timers

    def run_rounds(self, timers: dict[str, Timer], result: Result) -> None:
        """Records each round's median. The warm-up call only determines the call count per round."""
        min_times_ms = {}
        for name, timer in timers.items():
            try:
                min_times_ms[name] = timer(1)
            except RunError as error:
                result.left_out[name] = str(error)
        result.rounds = {name: [] for name in min_times_ms}
        for round_index in range(self.args.rounds):
            fastest_peer_ms = min(
                (time_ms for name, time_ms in min_times_ms.items() if name in PEER_FORMS), default=float("inf")
            )
            for name, round_times_ms in result.rounds.items():
                if (
                    round_index == 0
                    or name not in PEER_FORMS
                    or min_times_ms[name] < MAX_RETIMED_SLOWDOWN * fastest_peer_ms
                ):
                    round_times_ms.append(timers[name](compute_call_count(self.args.seconds, min_times_ms[name])))
                    min_times_ms[name] = min(min_times_ms[name], round_times_ms[-1])

    def benchmark_network(self, network: Network) -> Result:
        args, size = self.args, resolve_input_size(network, self.args.size)
        layers, multiply_add_count = network.analyze_layers(size)
        result = Result(network.name, network.group, size, network.table_size, multiply_add_count / 1e9)
        timers = self.create_octavo_timers(network, result) | self.create_peer_timers(network, result)
        self.run_rounds(timers, result)
        if "onednn" in args.peers and layers and not args.float32 and not network.summary.has_float_convolutions:
            try:
                result.rounds["onednn"] = [make_onednn_timer(args.bin, layers, args.threads, args.isa)(3)]
            except (RunError, FileNotFoundError) as error:
                result.left_out["onednn"] = str(error)
        result.ms = {name: statistics.median(round_times_ms) for name, round_times_ms in result.rounds.items()}
        result.start_ms = {
            name: timer.compute_startup_ms()
            for name, timer in timers.items()
            if isinstance(timer, OctavoRunner) and timer.reports
        }
        log_progress(f"{network.name}: " + ", ".join(f"{name} {time_ms:.3g} ms" for name, time_ms in result.ms.items()))
        return result


def save_results(results: list[Result], peers: list[Peer], args: argparse.Namespace) -> str:
    run_metadata = {
        "command": shlex.join(["bench/peers/run", *sys.argv[1:]]),
        "processor": get_processor_name(),
        "threads": args.threads,
        "isa": args.isa or "best",
        **{peer.name: peer.version for peer in peers},
    }
    tables = format_markdown(results, run_metadata, args.peak and args.peak * args.threads)
    Path(f"{args.output}.md").write_text(tables)
    Path(f"{args.output}.json").write_text(
        json.dumps({**run_metadata, "results": list(map(asdict, results))}, indent=1)
    )
    return tables


def main() -> None:
    args = parse_arguments()
    for directory in (args.output.parent, args.cache):
        directory.mkdir(parents=True, exist_ok=True)
    networks, results = prepare_networks(args), []
    with ExitStack() as exit_stack:
        log_path = Path(f"{args.output}.log")
        peer_names = [name for name in args.peers if name in PEER_FORMS]
        peers = [exit_stack.enter_context(closing(Peer(name, args.threads, args.isa, log_path))) for name in peer_names]
        comparison = Comparison(args, peers, Path(exit_stack.enter_context(tempfile.TemporaryDirectory())))
        if args.probe_only:
            for network in networks:
                comparison.fill_cache(network)
            return
        for network in networks:
            results.append(comparison.benchmark_network(network))
            tables = save_results(results, peers, args)  # an interrupted run keeps its partial results
    print(tables)
    draw_chart(results, f"{get_processor_name()}, threads: {args.threads}", Path(f"{args.output}.svg"))
    if failed_networks := [result.network for result in results if result.has_octavo_failed()]:
        raise RunError(f"Octavo failed or exceeded the error tolerance on {', '.join(failed_networks)}")


if __name__ == "__main__":
    # Stack unwinding kills the workers, which cannot detect the parent's exit while they are suspended.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        main()
    except (RunError, OSError) as error:
        sys.exit(f"error: {error}")
