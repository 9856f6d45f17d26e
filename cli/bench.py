"""`lmtool bench`."""

from dataclasses import asdict

from .console import result, to_json
from .options import Commands, Device, Json, Model, Threads


def bench(model: Model, device: Device = "auto", threads: Threads = 1, json: Json = False) -> None:
    """Check a model's scores on this machine, then measure its speed and memory.

    Example: lmtool bench model.onnx --threads 2
    """
    import lmtool.runtime.bench

    found = lmtool.runtime.bench.bench(model, device, threads)
    lines = [
        f"device      {found.device}",
        f"scores      {len(found.errors)} kinds of call agree with {found.expected_from}, "
        f"to {max(found.errors.values()):.1g} nats a token",
        f"start-up    {found.start_up_ms:,.0f} ms",
        f"step        {found.step_median_us:,.0f} µs; 99th percentile {found.step_p99_us:,.0f} µs",
        f"beam of 16  {found.beam_step_us:,.0f} µs a step",
        f"batch       {found.batch_tokens_per_second:,.0f} tokens/s, with --threads {threads}",
        f"memory      {found.memory_mb:,.0f} MB, and {found.batch_memory_mb:,.0f} MB after batches",
    ]
    result(to_json(asdict(found)) if json else "\n".join(lines))


COMMANDS: Commands = {"bench": bench}
