"""What `inspect` says about a run."""

from pathlib import Path

from graphcast_ocean.data.channels import ROLES
from graphcast_ocean.errors import UserError
from graphcast_ocean.model.run import Run, load_weights
from graphcast_ocean.training.metrics import read_metrics
from graphcast_ocean.workflows.mesh_facts import mesh_facts


def run_facts(folder: Path) -> dict[str, object]:
    run, metrics = Run.load(folder), read_metrics(folder)
    manifest, channels, resolved = run.manifest, run.channels, run.manifest.training.get("resolved", {})
    facts: dict[str, object] = {role.capitalize(): ", ".join(v.name for v in channels.of(role)) for role in ROLES}
    try:
        weights = f"{sum(weight.size for weight in load_weights(folder).values()):,} parameters"
    except UserError as error:
        weights = str(error)
    best = min(
        (line for line in metrics if "validation_loss" in line),
        key=lambda line: line["validation_loss"],
        default=None,
    )
    facts |= {
        "Levels": max((v.vertical for v in channels.variables if v.vertical), key=len, default=None),
        "Step": f"{channels.step}, from {channels.history} frames",
        "Grid": f"{run.domain.points.grid}; {len(run.domain.points):,} wet"
        if run.domain
        else f"global, {f'{manifest.resolution:g}°' if manifest.resolution else 'any spacing'}",
        "Network": f"{manifest.network}; {weights}",
        "Split": "; ".join(
            f"{name} {' to '.join(period)}" for name, period in resolved.get("split", {}).items() if period
        ),
        "Trained": resolved and f"{metrics[-1]['step'] if metrics else 0:,} of {resolved['training']['steps']:,} steps",
        "Best": best and f"validation loss {best['validation_loss']:.4g} at step {best['step']:,}",
        **{name.capitalize(): text for name, text in manifest.credits.items()},
    }
    return facts | (mesh_facts(run.mesh, run.domain.points if run.domain else None) if run.mesh else {})
