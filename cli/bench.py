"""`lmtool bench`."""

from dataclasses import asdict

from .console import result, to_json
from .options import Commands, Device, Json, Model, Threads


def bench(model: Model, device: Device = "auto", threads: Threads = 1, json: Json = False) -> None:
    """Measure a model's start-up, latency, throughput and memory on this machine.

    Example: lmtool bench model.onnx --threads 2
    """
    import lmtool.runtime.bench

    found = lmtool.runtime.bench.bench(model, device, threads)
    lines = [
        f"device      {found.device}",
        f"start-up    {found.start_up_ms:,.0f} ms",
        f"step        {found.step_median_us:,.0f} µs; 99th percentile {found.step_p99_us:,.0f} µs",
        f"beam of 16  {found.beam_step_us:,.0f} µs a step",
        f"batch       {found.batch_tokens_per_second:,.0f} tokens/s, with --threads {threads}",
        f"memory      {found.memory_mb:,.0f} MB, and {found.batch_memory_mb:,.0f} MB after batches",
    ]
    result(to_json(asdict(found)) if json else "\n".join(lines))


COMMANDS: Commands = {"bench": bench}
