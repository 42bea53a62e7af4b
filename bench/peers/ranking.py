"""Finds each peer's fastest form of a network, and measures its output error on that form.

A trial of every form at a small size ranks them by single-threaded CPU time, which is insensitive to system load. The
fastest candidates are then timed at the requested size and thread count.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accuracy import compute_relative_error
from networks import Network, Size, compute_digest
from runners import Configuration, Peer, RunError

# Limits on a candidate's trial time, relative to the fastest trial of the same peer and of any peer.
MAX_SLOWDOWN_WITHIN_PEER, MAX_SLOWDOWN_ACROSS_PEERS = 1.35, 1.7
MAX_CANDIDATE_COUNT = 3
MAX_TRIAL_CALL_COUNT, MAX_TRIAL_TIME_MS = 5, 150  # a trial ends at either limit
FULL_SIZE_CALL_COUNT = 3  # including the warm-up call


@dataclass
class Trial:
    configuration: Configuration
    time_ms: float = math.inf
    relative_error: float | None = None
    error_message: str = ""


class FormRanking:
    """Ranks one network's forms. A JSON file caches the timings by model, size, peer and processor."""

    def __init__(
        self, network: Network, size: Size, processor_name: str, use_float32: bool, temporary_directory: Path
    ) -> None:
        self.network, self.size, self.processor_name, self.use_float32 = network, size, processor_name, use_float32
        self.output_path = temporary_directory / "output.npy"
        self.cache_path = network.cache_directory / "rankings" / f"{network.name}.json"
        self.cache: dict[str, Any] = json.loads(self.cache_path.read_text()) if self.cache_path.exists() else {}

    def make_cache_key(self, peer: Peer, configurations: list[Configuration], size: Size) -> str:
        model_keys = [
            f"{configuration} {compute_digest(self.network.get_path(configuration.form))}"
            for configuration in configurations
        ]
        return f"{size} {peer.name} {peer.version} {model_keys} {peer.isa} {self.processor_name}"

    def store_in_cache(self, key: str, value: Any) -> None:
        self.cache[key] = value
        self.cache_path.parent.mkdir(exist_ok=True)
        temporary_path = self.cache_path.with_suffix(".partial")
        temporary_path.write_text(json.dumps(self.cache, indent=1))
        temporary_path.replace(self.cache_path)

    def run_trial(self, peer: Peer, configuration: Configuration) -> Trial:
        size = self.network.get_trial_size(self.size)
        key = self.make_cache_key(peer, [configuration], size)
        if key in self.cache:
            return Trial(configuration, *self.cache[key])
        try:
            peer.load_model(self.network, configuration, size, thread_count=1)
            peer.save_output(self.output_path)
            times_ms = [peer.measure_cpu_time_ms()]
            while len(times_ms) < MAX_TRIAL_CALL_COUNT and sum(times_ms) < MAX_TRIAL_TIME_MS:
                times_ms.append(peer.measure_cpu_time_ms())
        except RunError as error:
            # Failures may be transient, so they are not cached.
            return Trial(configuration, error_message=str(error))
        trial = Trial(
            configuration,
            min(times_ms),
            compute_relative_error(self.output_path, self.network, configuration.form, size),
        )
        self.store_in_cache(key, [trial.time_ms, trial.relative_error])
        return trial

    def run_trials(self, peer: Peer) -> list[Trial]:
        """Returns the trials by increasing time, with failures last."""
        trials = [
            self.run_trial(peer, configuration)
            for configuration in peer.list_configurations(self.network, self.use_float32)
        ]
        return sorted(trials, key=lambda trial: trial.time_ms)

    def select_candidates(self, peers: list[Peer]) -> dict[Peer, list[Trial]]:
        """Omits peers without a supported form. A peer that fails on all its forms gets one failed trial."""
        trials_by_peer = {peer: trials for peer in peers if (trials := self.run_trials(peer))}
        min_time_ms = min((trials[0].time_ms for trials in trials_by_peer.values()), default=0)
        candidates = {}
        for peer, (fastest_trial, *slower_trials) in trials_by_peer.items():
            max_time_ms = min(MAX_SLOWDOWN_WITHIN_PEER * fastest_trial.time_ms, MAX_SLOWDOWN_ACROSS_PEERS * min_time_ms)
            candidates[peer] = [fastest_trial, *(trial for trial in slower_trials if trial.time_ms < max_time_ms)][
                :MAX_CANDIDATE_COUNT
            ]
        return candidates

    def load_fastest(self, peer: Peer, candidates: list[Trial]) -> Trial:
        if candidates[0].error_message:
            raise RunError(candidates[0].error_message)
        key = f"full size on {peer.thread_count} threads: " + self.make_cache_key(
            peer, [trial.configuration for trial in candidates], self.size
        )
        loaded_trial = None
        if len(candidates) > 1 and key not in self.cache:
            times_ms = {}
            # The fastest trial is timed last, so that it rarely has to be reloaded.
            for loaded_trial in reversed(candidates):
                try:
                    peer.load_model(self.network, loaded_trial.configuration, self.size)
                    times_ms[str(loaded_trial.configuration)] = min(peer(1) for _ in range(FULL_SIZE_CALL_COUNT))
                except RunError:
                    times_ms[str(loaded_trial.configuration)] = math.inf
            self.store_in_cache(key, times_ms)
        fastest_trial = min(candidates, key=lambda trial: self.cache.get(key, {}).get(str(trial.configuration), 0))
        if fastest_trial is not loaded_trial:
            peer.load_model(self.network, fastest_trial.configuration, self.size)
        return fastest_trial
