"""The `graphcast-ocean` command. Each subcommand imports what it needs only when it runs."""

import gc
import sys

import typer

from graphcast_ocean.cli import demo, evaluate, forecast, import_deepmind, inspect, mesh, plan, prepare, study, train
from graphcast_ocean.errors import UserError

app = typer.Typer(
    help="GraphCast for the ocean and for weather: train, forecast and score on your own gridded data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    train.train,
    forecast.forecast,
    evaluate.evaluate,
    study.study,
    mesh.mesh,
    inspect.inspect,
    plan.plan,
    prepare.prepare,
    import_deepmind.import_deepmind,
):
    app.command()(command)


def main() -> None:
    # Importing and tracing make millions of objects that last, which the collector would search again and again.
    gc.set_threshold(50_000)
    try:
        app(prog_name="graphcast-ocean")
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
