import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage

import graphcast_ocean as gco
from graphcast_ocean.model.run import save_weights
from graphcast_ocean.report.weights import weight_maps
from graphcast_ocean.training.weight_maps import save_weight_maps
from tests.evaluation.cases import ensemble_of, forecast_of, noisy, remembering
from tests.helpers import series

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
FORMULA, MARKUP = "=1+1", '</title><img src=x onerror="document.title=1">$x_$ 海'


@pytest.fixture(scope="module")
def report(ocean, ocean_model, tmp_path_factory):
    """A run with loss weights, and an ensemble whose error grows with lead and which lacks the north at the last."""
    folder, truth = tmp_path_factory.mktemp("report"), ocean[["thetao", "zos"]]
    other = forecast_of(truth, range(45, 55), 3, lambda truth: truth + 0.001 * truth.lead**2)
    other = other.where((other.lead < 3) | (other.lat < 40)).transpose("init_time", "lead", ...)
    other = other + xr.DataArray([-1e-4, 1e-4], dims="member")
    run = shutil.copytree(ocean_model.folder, tmp_path_factory.mktemp("weighted") / "run")
    # So that the run wins nowhere, however its few steps went.
    save_weights(run, ocean_model.weights | {"output.second_bias": ocean_model.weights["output.second_bias"] + 0.4})
    domain = ocean_model.run.domain
    save_weight_maps(
        run, ocean_model.run, domain.scored_mask(ocean_model.run.channels) + np.sign(domain.points.lat) / 2
    )
    gco.evaluate(
        {MARKUP: run, FORMULA: other}, folder, ocean, period=("1993-02", "1993-03"), regions=["@box=0,60,0,90"]
    )
    return folder


@pytest.fixture(scope="module")
def page(report):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET.split(), "--disable-sync"])
        page = browser.new_page(offline=True)
        page.problems = []
        page.on("pageerror", lambda error: page.problems.append(error))
        page.on("request", lambda asked: asked.url.startswith("data:") or page.problems.append(asked.url))
        page.goto((report / "report.html").as_uri())
        yield page
        browser.close()


def test_the_page_needs_no_other_file_and_shows_names_as_text(page, report):
    assert page.problems == [(report / "report.html").as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.title().startswith(MARKUP) and MARKUP in page.locator("h1").inner_text()
    titles = " ".join(page.locator(".charts b").all_inner_texts())
    for chart in ("RMSE (°C)", "less that of", "RMSE by level", "Power spectrum", "Drift", "Validation loss"):
        assert chart in titles
    for chart in ("quantile error of anomalies", "tails", "SEDI", "CRPS (m)", "Spread", f"histogram of {FORMULA}"):
        assert chart in titles
    assert page.locator(".wins").count() == 0, "only the forecast with a hole beats every baseline"
    assert "Mixed-layer" not in page.content() and "Zonal geostrophic current" in page.content()


def test_the_slider_shows_each_leads_maps(page):
    section = page.locator("section").nth(1)
    errors = []
    for lead in (1, 2, 3):
        assert section.locator("output").inner_text().startswith(f"Lead {lead} ({lead} day")
        assert f"valid 1993-02-{15 + lead}" in section.locator("output").inner_text()
        assert section.locator(".map img:visible").count() == 5
        shown = section.locator(".error .map:visible").last
        errors.append(np.array(Image.open(io.BytesIO(shown.screenshot())).convert("RGB"), int))
        section.locator("input").press("ArrowRight")
    redness = [np.mean((pixels[..., 0] - pixels[..., 2])[len(pixels) // 2 :]) for pixels in errors]
    assert redness[0] < redness[1] < redness[2]
    missing = [(pixels == [255, 0, 255]).all(axis=-1) for pixels in errors]
    assert (
        not missing[1].any()
        and missing[2][: len(missing[2]) // 3].any()
        and not missing[2][len(missing[2]) // 2 :].any()
    )


def test_the_scorecard_shows_the_scores_of_the_chosen_region(page, report):
    page.get_by_label("Region").select_option(label="@box")
    card = page.locator("#regions table:visible").last
    assert card.locator("caption").inner_text() == f"{FORMULA} against {MARKUP}"
    scores = pd.read_csv(report / "scores.csv").set_index(["region", "variable", "metric"]).sort_index()
    skill = scores.loc["'@box", "zos", f"skill_vs_{MARKUP}"].value
    shown = [float(text.replace("−", "-")) for text in card.locator("tr").last.locator("td").all_inner_texts()]
    np.testing.assert_allclose(shown, -100 * skill, atol=0.5)


def test_the_loss_weights_are_mapped_the_right_way_up(page):
    captions = page.locator(".weight figcaption").all_inner_texts()
    assert [caption.split()[0] for caption in captions] == ["thetao"] * 3 + ["zos", "siconc"] and captions[0].endswith(
        "m"
    )
    pixels = np.array(Image.open(io.BytesIO(page.locator(".weight .map").first.screenshot())).convert("RGB"), int)
    north, south = (half.mean() for half in np.array_split(pixels[..., 0] - pixels[..., 2], 2))
    assert north > 10 and south < -10


def test_damaged_loss_weights_cost_only_their_maps(ocean_model, tmp_path, messages):
    (tmp_path / "weight_maps.nc").write_text("cut short")
    assert weight_maps(tmp_path, (), ocean_model.run.domain.points.grid) is None and "cannot be read" in messages.text


def test_the_verdict_says_when_an_ensemble_is_overconfident(tmp_path, messages):
    data = series(12, lat=np.arange(20.0), lon=np.arange(30.0))
    forecast = ensemble_of(0 * forecast_of(data, range(8), 2), 4, 1)
    gco.evaluate(10 + forecast / forecast.lead**2, tmp_path, data)
    assert "times its error: overconfident at lead 2." in messages.text


def test_the_page_fits_a_telephone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("table", ["scores", "spectra", "oceanbench"])
def test_names_are_inert_in_a_spreadsheet(report, table):
    systems = set(pd.read_csv(report / f"{table}.csv").system)
    assert {f"'{FORMULA}", MARKUP} <= systems and FORMULA not in systems


def test_the_verdict_says_when_a_baseline_wins_and_old_tables_go(tmp_path, messages):
    name = "=<script>$x_$"
    data = series(30, name, units="$\\frac$<b>")
    (tmp_path / "oceanbench.csv").write_text("of an earlier report")
    gco.evaluate(forecast_of(data, [20, 21], 3, lambda truth: truth + 9 * (truth.lead > 1)), tmp_path, data)
    page = (tmp_path / "report.html").read_text()
    assert "(unreliable) beats the model at leads 2–3. The model wins at lead 1." in page
    assert name not in page and "=&lt;script&gt;" in page and "$<b>" not in page
    assert set(pd.read_csv(tmp_path / "scores.csv").variable) == {f"'{name}"}
    assert not (tmp_path / "oceanbench.csv").exists()


def test_the_verdict_tells_a_real_lead_from_chance_and_names_blur(tmp_path, messages):
    data = remembering(60, lat=np.arange(4.0), lon=np.arange(32.0))
    first, twin = (forecast_of(data, range(30, 58), 1, noisy(0.2, seed)) for seed in (1, 2))
    blurred = first.map(lambda own: own.copy(data=ndimage.gaussian_filter1d(own, 1)))
    gco.evaluate({"first": first, "blurred": blurred}, tmp_path, data)
    assert "first has the lowest RMSE of the systems at every lead. first beats every baseline" in messages.text
    assert "blurred blurs" in messages.text and "first blurs" not in messages.text and "chance" not in messages.text
    gco.evaluate({"first": first, "twin": twin}, tmp_path, data)
    assert "at every lead. At lead 1 the difference may be chance." in messages.text


def test_a_forecast_with_no_value_at_all_still_gets_a_report(tmp_path, messages):
    data = xr.merge([series(30), series(30, "other")])
    forecast = forecast_of(data, [20, 21], 1)
    scores = gco.evaluate(forecast.assign(sst=forecast.sst * np.nan), tmp_path, data)
    assert "sst: no cell has a value" in messages.text
    assert scores.query("variable == 'sst'")[["metric", "value"]].values.tolist() == [["missing_fraction", 1]]
