"""pcclass train"""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from pcclass.cli import options
from pcclass.cli.console import message
from pcclass.runtime.distributed import rank
from pcclass.runtime.text import printable

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)([smh]?)", text)):
        raise typer.BadParameter(f"{text!r} is not a time such as 90s, 20m or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]


def _panel(title: str) -> Any:
    def option(metavar: str | None, help: str, *names: str, **more: Any) -> Any:
        return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=title, **more)

    return option


_main, _recipe, _run = _panel("What to train"), _panel("Recipe"), _panel("Running")


def train(
    model: Annotated[
        str | None,
        _main("NAME", "point-simp or pointformer. Give this or --from.", "--model", "-m"),
    ] = None,
    size: Annotated[str | None, _main("lite|paper", "The network's size. Default: lite.")] = None,
    settings: Annotated[
        list[str] | None,
        _main("KEY=VALUE", "Change the network, as in widths=64,128,256.", "--set"),
    ] = None,
    start_from: Annotated[
        str | None, _main("NAME|FILE", "Fine-tune this trained network.", "--from")
    ] = None,
    data: options.Data = "modelnet40",
    pose: Annotated[
        str | None,
        _main("POSE", "upright, as-saved or any. Default: chosen from the data."),
    ] = None,
    output: Annotated[
        Path | None,
        _main(
            "FILE",
            "The model file. Default: as in modelnet40-point-simp.safetensors.",
            "--output",
            "-o",
        ),
    ] = None,
    recipe: Annotated[
        str | None, _recipe("default|paper", "The preset that the options below override.")
    ] = None,
    epochs: Annotated[
        int | None, _recipe("N", "Passes over the data. Default: the recipe's.")
    ] = None,
    time_limit: Annotated[
        float | None,
        _recipe("TIME", "Fit the schedule to this long: 90s, 20m, 1.5h.", parser=_seconds),
    ] = None,
    batch_size: Annotated[
        int | None, _recipe("N", "Clouds per step, in all processes together.")
    ] = None,
    points: Annotated[int | None, _recipe("N", "Points per cloud.")] = None,
    optimiser: Annotated[str | None, _recipe("NAME", "adamw, muon, adam or sgd.")] = None,
    rate: Annotated[float | None, _recipe("X", "The highest learning rate.")] = None,
    weight_decay: Annotated[float | None, _recipe("X", "Weight decay.")] = None,
    warmup: Annotated[
        float | None, _recipe("SHARE", "The share of the run over which the rate rises.")
    ] = None,
    decay: Annotated[str | None, _recipe("linear|cosine", "How the rate then falls.")] = None,
    final_rate: Annotated[
        float | None, _recipe("SHARE", "The last rate, as a share of --rate.")
    ] = None,
    smoothing: Annotated[float | None, _recipe("SHARE", "Label smoothing.")] = None,
    averaging: Annotated[
        float | None, _recipe("SHARE", "Average the weights over this last part of the run.")
    ] = None,
    strangers: Annotated[
        float | None, _recipe("X", "Generated shapes of no class, for each cloud of a batch.")
    ] = None,
    augment: Annotated[
        list[str] | None,
        _recipe("KEY=VALUE", "Change scale, shift, jitter, dropout, mirror, turn or mix."),
    ] = None,
    validation: Annotated[
        float | None,
        _recipe(
            "SHARE", "Training data held out. Default: a tenth; small data are cross-validated."
        ),
    ] = None,
    resume: Annotated[bool, _run(None, "Continue a stopped run.", "--resume")] = False,
    overwrite: Annotated[
        bool, _run(None, "Replace an existing model or checkpoint.", "--overwrite")
    ] = False,
    checkpoint_every: Annotated[
        float, _run("TIME", "How often to save a checkpoint.", parser=_seconds)
    ] = "60s",  # type: ignore[assignment]
    plot: Annotated[Path | None, _run("FILE", "Draw the curves: .png, .svg or .pdf.")] = None,
    precision: Annotated[
        str, _run("auto|bf16|fp32", "auto takes bf16 where the hardware has it.")
    ] = "auto",
    cuda_graphs: Annotated[bool, _run(None, "On one GPU, replay each step as a graph.")] = True,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Train Point-SimP or PointFormer, or fine-tune one on your own classes."""
    from pcclass import training
    from pcclass.runtime.allocator import keep_freed_memory
    from pcclass.training.options import parse_settings

    if plot:
        from pcclass.report import plots

        plots.check_plot_target(plot)
    keep_freed_memory()
    trained = training.train(
        model,
        data=data,
        output=output,
        size=size,
        settings=parse_settings(settings),
        start_from=start_from,
        pose=pose,
        recipe=recipe,
        augment=parse_settings(augment),
        validation=validation,
        seed=seed,
        time_limit=time_limit,
        resume=resume,
        overwrite=overwrite,
        checkpoint_every=checkpoint_every,
        device=device.value,
        precision=precision,
        cuda_graphs=cuda_graphs,
        epochs=epochs,
        batch_size=batch_size,
        points=points,
        optimiser=optimiser,
        rate=rate,
        weight_decay=weight_decay,
        warmup=warmup,
        decay=decay,
        final_rate=final_rate,
        smoothing=smoothing,
        averaging=averaging,
        strangers=strangers,
    )
    if rank() != 0:
        return
    if trained.validation_accuracy is not None:
        message(f"Validation accuracy: {trained.validation_accuracy:.1%}")
    print(printable(str(trained.path)), flush=True)
    if plot:
        plots.plot_training(trained.read_log(), plot)
    if trained.skipped:
        raise typer.Exit(1)
