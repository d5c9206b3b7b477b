"""The page in Firefox, from the server and from disk."""

from tests.support.alerts import alert
from tests.support.firefox import firefox
from tests.support.folders import scalar
from tests.support.gallery import picture, publish
from tests.support.viewer import make_run, serving

# The axes are grey, so a colourful pixel is part of a curve.
CURVE_IS_DRAWN = """[...document.querySelectorAll("#curves canvas")].some((canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width || 1, canvas.height || 1);
  return data.some((red, i) => i % 4 === 0 && data[i + 3] > 200 && Math.abs(red - data[i + 2]) > 80);
})"""
PICTURES = "[...document.querySelectorAll('#media img')].filter((image) => image.naturalWidth === 8).length"


def test_firefox_shows_runs_curves_pictures_and_what_went_wrong(tmp_path):
    root = tmp_path / "runs"
    for name, seed, alerts in (("a", 6364136223846793005, [alert(step=3)]), ("b", 1, [])):
        lines = [scalar("train/loss", step, 1 / (step + len(alerts) + 1)) for step in range(10)]
        make_run(root / name, [*lines, picture(root / name, "input", 0), *alerts], {"seed": seed})
    with serving(root) as server, firefox(tmp_path / "profile") as browser:
        browser.goto(server.url)
        browser.until(CURVE_IS_DRAWN)
        browser.click("nav button:first-child")
        browser.until("document.querySelector('#runs tbody').textContent.includes('0.0909096364136223846793005')")
        browser.goto(f"{server.origin}/#tab=media")  # by the cookie
        browser.until(f"{PICTURES} === 2")
        browser.click("#alerts .brief button")
        browser.until("document.querySelector('#alerts p.message')?.textContent === 'rank 2 has train/loss = NaN'")

        browser.goto(publish(root / "a", []))
        browser.until(f"{PICTURES} === 1")
        browser.click("#alerts .leads button")
        browser.until(CURVE_IS_DRAWN)
