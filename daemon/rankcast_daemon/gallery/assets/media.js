// Cards for pictures, clips and sounds.

const isMovie = (point) => point.kind === "video" && /\.mp4$/i.test(point.value.url);

/** Setting an equal `src` would restart a clip. */
function setSource(node, url) {
  if (node.getAttribute("src") !== url) node.setAttribute("src", url);
}

function pictureSlot() {
  const image = el("img", { decoding: "async" });
  const missing = el("span", { className: "missing", hidden: true });
  const node = el("button", { className: "picture", title: "Zoom" }, image, missing);
  image.onload = image.onerror = ({ type }) => {
    image.hidden = type === "error";
    missing.hidden = !image.hidden;
    // Sharp pixels when enlarged; when shrunk they would alias.
    image.classList.toggle("sharp", image.naturalWidth <= image.width && image.naturalHeight <= image.height);
  };
  const show = ({ step, value }, series) => {
    image.alt = `${series.key} at step ${step}`;
    if (value.width && value.height) image.style.aspectRatio = `${value.width} / ${value.height}`;
    setText(missing, `${decodeURIComponent(value.url)} is missing`);
    setSource(image, value.url);
    node.onclick = () => zoom.open(series.key, value.url);
  };
  return { node, show };
}

function playerSlot(tag) {
  const node = el(tag, { controls: true, preload: "metadata" });
  if (tag === "video") {
    const calm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    Object.assign(node, { muted: true, loop: true, playsInline: true, autoplay: !calm });
  }
  const show = ({ step, value }, series) => {
    node.setAttribute("aria-label", `${series.key} at step ${step}`);
    // A browser that lacks the codec keeps showing the poster.
    if (value.gif && node.getAttribute("poster") !== value.gif) node.poster = value.gif;
    setSource(node, value.url);
  };
  return { node, show };
}

class MediaCard extends SteppedCard {
  form(point) {
    return point.kind === "audio" ? "audio" : isMovie(point) ? "video" : "picture";
  }

  slot(form) {
    return form === "picture" ? pictureSlot() : playerSlot(form);
  }

  facts({ kind, value: { width, height, frames, sample_rate: rate } }) {
    if (kind === "audio") return frames && rate ? [`${short(frames / rate, 3)} s`, `${whole(rate)} Hz`] : [];
    return [width && height && `${width}×${height}`, frames && plural(frames, "frame")].filter(Boolean);
  }
}
