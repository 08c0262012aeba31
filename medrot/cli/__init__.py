"""The ``medrot`` command: arguments and messages only."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence

from medrot._importing import only_segmenting
from medrot.cli.arguments import build_parser
from medrot.errors import InputError


def _run(command: str, options: dict) -> list[str]:
    """Run a workflow, and return the cases that failed."""
    import medrot
    from medrot.progress import log, show_messages

    show_messages()
    if "shard" in options:
        from medrot.workflows.runner import launched_shard

        options["shard"] = launched_shard(options["shard"])
    if command == "curve":
        log.info("%s", medrot.curve(**options).table())
        return []
    if command == "track":
        tracked = medrot.track(**options)
        log.info("%s", tracked.table())
        return list(tracked.errors)
    if command in ("predict-growth", "export"):
        options.pop("progress")
        getattr(medrot, command.replace("-", "_"))(**options)
        return []
    if command == "segment":
        return [result.case for result in medrot.segment(**options) if result.error]
    if command == "prepare":
        return list(medrot.prepare(**options).errors)
    if command == "inspect":
        found = medrot.inspect(**options)
        log.info("%s", found.table())
        return found.failed()
    if command == "compare":
        options.pop("progress")
        log.info("%s", medrot.compare(**options).table())
        return []
    if command == "evaluate":
        scores = medrot.evaluate(**options)
        log.info("%s", scores.table())
    elif command == "train":
        scores = medrot.train(**options).held_out  # type: ignore[assignment]
    else:
        from medrot.workflows.demo import demo

        scores = demo(**options)
    return list(scores.summary["errors"]) if scores else []


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 some cases failed and the rest are done, 2 bad input or usage."""
    options = vars(build_parser().parse_args(argv))
    return exit_status(lambda: _run(options.pop("command"), options))


def console() -> int:
    """``main``, in a process that does nothing else."""
    if sys.argv[1:2] in (["segment"], ["track"]):
        only_segmenting()
    # This spares a last, half-second search of MONAI's objects for garbage. Triton would report its own as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    return main()


def exit_status(run: Callable[[], list[str]]) -> int:
    """Run a command that returns its failed cases, and say how it ended."""
    try:
        failed = run()
    except (InputError, OSError) as error:
        print(f"medrot: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("medrot: stopped; what was finished is kept", file=sys.stderr)
        return 130
    if failed:
        print(f"medrot: {len(failed)} failed, the rest are done: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0
