import pytest

from graphcast_ocean import Experiment, UserError
from graphcast_ocean.data.split import SplitSettings, resolve_split
from graphcast_ocean.data.timeline import Timeline
from tests.helpers import ROOT, series

TEXT = '[data]\npath = "in/*.nc"  # °C\n[task]\nstate = ["sst"]\n[split]\ntrain = [1993, 2016-06-30]\n'


def read(folder, text=TEXT, *overrides):
    (folder / "e.toml").write_bytes(text.encode())
    return Experiment.read(folder / "e.toml", overrides)


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    assert read(tmp_path, "\ufeff" + TEXT.replace("\n", "\r\n")) == read(tmp_path)
    assert read(tmp_path).data.path == (str(tmp_path / "in/*.nc"),)
    assert read(tmp_path).split.train == ("1993", "2016-06-30")


def test_overrides_take_toml_values_or_bare_strings(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = read(tmp_path, TEXT, "training.steps=100", "task.step=6h", 'task.forcing=["a", "b"]', "data.path=other.nc")
    assert (found.training.steps, found.task.step, found.task.forcing) == (100, "6h", ("a", "b"))
    assert found.data.path == (str(ROOT.resolve() / "other.nc"),)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.stpes=1", 'training: unknown key "stpes". Nearest: "steps"'),
        ("netwrk.width=1", 'Nearest: "network"'),
        ("training.batch=0", "training.batch: .* greater than 0, not 0"),
        ("task.step=soon", "task.step: .* not a step"),
        ("task.forcing=sst", '"sst" is listed twice'),
        ("task.weights.ssst=2", 'not predicted. Nearest: "sst"'),
        ("task.state=[]", "task.state must name"),
        ("training", "KEY=VALUE"),
        ("task.state.a.b=1", "not a table"),
    ],
)
def test_mistakes_are_named(tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, TEXT, override)


@pytest.mark.parametrize("path", sorted((ROOT / "experiments").glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_experiments_survive_being_written_out(path, tmp_path):
    assert read(tmp_path, Experiment.read(path).to_toml()) == Experiment.read(path)


def test_open_periods_follow_the_given_ones_and_never_overlap():
    timeline = Timeline.of(series(366).time.values)
    found = resolve_split(SplitSettings(train=("2000-01", "2000-10")), timeline, 2)
    assert (found.validation, found.test) == (("2000-11-01", "2000-11-30"), ("2000-12-01", "2000-12-31"))
    found = resolve_split(SplitSettings(test=("2000-12", "2000-12")), timeline, 2)
    assert (found.train, found.validation) == (("2000-01-01", "2000-10-28"), ("2000-10-29", "2000-11-30"))
    with pytest.raises(UserError, match="overlap, from 2000-10-01"):
        resolve_split(SplitSettings(train=("2000-01", "2000-10"), test=("2000-10", "2001")), timeline, 2)


@pytest.mark.parametrize("given", ["train", "validation", "test"])
def test_no_frame_falls_between_the_periods(given):
    timeline = Timeline.of(series(366).time.values)
    month = {"train": "2000-01", "validation": "2000-11", "test": "2000-12"}[given]
    found = resolve_split(SplitSettings.parse({given: [month, month]}), timeline, 2)
    assert (sum(timeline.within(*period).astype(int) for period in found.periods().values()) == 1).all()
