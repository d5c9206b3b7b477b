"""Log one of every kind of picture, from real data.

    python examples/pictures.py [RUN_DIR]

It needs torch, scikit-image and matplotlib. `RANKCAST_SINKS` chooses the sinks.

All of the data ships in scikit-image's wheel. Eileen Collins is by NASA and the rocket by SpaceX (public domain). The
cat is by Stéfan van der Walt, the coffee by Rachel Michetti and the horse by Andreas Preuss (CC0). The coins are from
the Brooklyn Museum. The motorcycle and its disparity are from the Middlebury 2014 stereo benchmark, by Nera Nesic,
Porter Westling, Xi Wang, York Kitajima, Greg Krathwohl and Daniel Scharstein.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from skimage import color, data, filters, measure, morphology, segmentation, transform
from torch import nn

import rankcast

NAMES = ["astronaut", "cat", "coffee", "rocket"]
STEP = 1


def photographs():
    """4,3,192,192 in 0 to 1."""
    squares = []
    for photo in (data.astronaut(), data.chelsea(), data.coffee(), data.rocket()):
        margin = (photo.shape[1] - len(photo)) // 2
        squares.append(transform.resize(photo[:, margin : margin + len(photo)], (192, 192)))
    return torch.tensor(np.stack(squares), dtype=torch.float32).permute(0, 3, 1, 2)


def log_grids(run, x):
    run.images("grid", x * 2 - 1, STEP, value_range=(-1, 1), captions=NAMES)
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    run.images("normalised", (x - mean[:, None, None]) / std[:, None, None], STEP, mean=mean, std=std)
    run.images("mixed", [data.coins()[::2, ::2], x[1], data.logo()[::4, ::4]], STEP, pad_value=1)
    run.images("channels", x[2:], STEP, mode="channels", scale=0.75)
    views = torch.stack([x.rot90(turns, (2, 3)) for turns in range(4)], dim=-1).permute(0, 2, 3, 4, 1)
    run.images("views", views[:3], STEP, layout="NHWKC", scale=0.5)
    run.images("mask", ~data.horse(), STEP, mode="mask", scale=0.5)
    loader = torch.utils.data.DataLoader([(x[i % 4, :, i * 7 :, i * 7 :][:, :80, :80], i % 4) for i in range(16)], 16)
    run.preview("loader", loader, class_names=NAMES, step=STEP)


def log_stereo(run):
    left, right, disparity = (array[::2, ::2] for array in data.stereo_motorcycle())
    known = np.isfinite(disparity)
    disparity = np.where(known, disparity / 2, 0)
    run.images("disparity", np.where(known, disparity, -np.inf), STEP, mode="heatmap")

    # What a camera would see if it moved towards the scene: near things fly outwards fastest.
    y, x = np.indices(disparity.shape)
    flow = np.stack([x - x.mean(), y - y.mean()]) * disparity / 200
    run.images("flow", flow, STEP, mode="flow")
    run.images("flow_middlebury", flow, STEP, mode="flow_middlebury")

    # Slide from the left view to the right one. A point is hidden where the right view shows something else.
    rows, columns = (axis[20::30, 40::30][known[20::30, 40::30]] for axis in (y, x))
    shift = disparity[rows, columns]
    seen = np.abs(left[rows, columns] / 255 - right[rows, np.rint(columns - shift).astype(int)] / 255).max(1) < 0.15
    tracks = np.stack([np.stack([columns - shift * t, rows, seen | (t == 0)], axis=-1) for t in (0, 1)])
    run.images("tracks", right, STEP, tracks=tracks)
    run.video("stereo", np.stack([left, right]), STEP, fps=2, format="mp4")


def log_video(run, x):
    angles = torch.arange(12) * torch.pi / 6
    corners = (32 + 32 * torch.stack([angles.cos(), angles.sin()], dim=1)).round().int()
    clips = torch.stack([x[:2, :, top : top + 128, left : left + 128] for left, top in corners], dim=1)
    landmarks = torch.tensor([[[76, 38], [92, 39], [84, 110]], [[61, 73], [155, 86], [120, 154]]])
    tracks = landmarks[:, None] - corners[:, None]
    run.video("pan", clips, STEP, fps=8, tracks=tracks, captions=NAMES[:2])


def log_coins(run):
    coins = data.coins()
    seeds = np.select([coins < 30, coins > 150], [1, 2])
    ids = measure.label(
        morphology.opening(segmentation.watershed(filters.sobel(coins), seeds) == 2, morphology.disk(3))
    )
    regions = measure.regionprops(ids)
    run.images("labels", ids, STEP, mode="labels")

    sizes = [2 if region.area > 1700 else 1 for region in regions]
    found = {
        "boxes": [[region.bbox[1], region.bbox[0], region.bbox[3], region.bbox[2]] for region in regions],
        "labels": [("S", "L")[size - 1] for size in sizes],
        "scores": [1 - region.eccentricity**2 for region in regions],
    }
    run.images("boxes", color.gray2rgb(coins), STEP, boxes=found)

    target = np.array([0, *sizes])[ids]
    target[segmentation.find_boundaries(ids)] = 255
    scores = -np.abs(filters.gaussian(coins, 2) - np.array([0.3, 0.75, 0.58])[:, None, None])  # by brightness alone
    run.segmentation(
        "segmentation",
        np.stack([coins[:150, :250], coins[153:, :250]]),
        STEP,
        target=np.stack([target[:150, :250], target[153:, :250]]),
        prediction=np.stack([scores[:, :150, :250], scores[:, 153:, :250]]),
        class_names=["table", "small coin", "large coin"],
        ignore_index=255,
    )


def log_objects(run):
    """The boxes and the joints are made up for these photographs."""
    truth = {"boxes": [[0.48, 0.4, 0.41, 0.71], [0.63, 0.5, 0.17, 0.66]], "labels": [2, 1]}
    guess = {"boxes": [[0.46, 0.43, 0.48, 0.68], [0.62, 0.54, 0.2, 0.54]], "labels": [2, 1], "scores": [0.93, 0.61]}
    yolo = {"box_format": "cxcywh", "box_units": "relative", "class_names": ["fork", "spoon", "cup"]}
    run.images("detection", data.coffee(), STEP, boxes=guess, target_boxes=truth, **yolo)

    joints = [[204, 101, 2], [247, 104, 2], [224, 127, 2], [222, 225, 1], [95, 265, 2], [325, 270, 2], [0, 0, 0]]
    bones = [(0, 2), (1, 2), (2, 3), (3, 4), (3, 5), (5, 6)]
    run.images("pose", data.astronaut(), STEP, keypoints=[joints], skeleton=bones)


def log_volume(run):
    """A synthetic scan in Hounsfield units: bone around tissue, with a bright spot."""
    d, h, w = np.ogrid[-1:1:48j, -1:1:64j, -1:1:56j]
    radius, spot = np.sqrt(d**2 + h**2 + w**2), np.sqrt((d - 0.1) ** 2 + (h + 0.15) ** 2 + w**2)
    tissue = np.select([spot < 0.3, radius < 0.8], [2, 1])
    scan = np.select([tissue == 2, tissue == 1, radius < 0.9], [250, 40, 900], -1000)
    window = {"layout": "DHW", "value_range": (-200, 400), "scale": 2}
    run.images("volume", scan, STEP, planes=[8, 16, 24, 32], captions="scan", **window)
    run.segmentation("organs", scan, STEP, target=tissue, class_names=["background", "tissue", "lesion"], **window)


def log_the_rest(run, x):
    figure = Figure(figsize=(5, 2.6), layout="constrained")
    axes = figure.subplots()
    for channel, name in zip(x[2], ("red", "green", "blue"), strict=True):
        axes.hist(channel.flatten().numpy(), 48, histtype="step", color=name)
    axes.set(title="The coffee's channels", xlabel="level", ylabel="pixels")
    run.figure("figure", figure, STEP)
    run.histogram("levels", x, STEP)
    run.text("credits", __doc__.split("\n\n")[-1], STEP)

    time = torch.arange(8000) / 16000
    notes = [torch.sin(2 * torch.pi * pitch * time) * torch.exp(-6 * time) / 2 for pitch in (262, 330, 392)]
    run.audio("chime", torch.cat(notes), STEP, sample_rate=16000)
    spectrum = torch.stft(torch.cat(notes), 1024, 128, window=torch.hann_window(1024), return_complex=True)
    run.images("spectrogram", spectrum[:48].abs().log1p(), STEP, mode="heatmap", origin="lower", scale=3)

    stem = nn.Sequential(nn.Conv2d(3, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU())
    run.graph(nn.Sequential(stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, len(NAMES))), x)


def log_everything(run):
    x = photographs()
    log_grids(run, x)
    log_stereo(run)
    log_video(run, x)
    log_coins(run)
    log_objects(run)
    log_volume(run)
    log_the_rest(run, x)
    run.overview("overview", STEP, keys=["disparity", "segmentation", "boxes", "pan", "figure"])


if __name__ == "__main__":
    with rankcast.init(sys.argv[1] if len(sys.argv) > 1 else "runs/pictures", strict=True) as run:
        log_everything(run)
    print(f"Open {run.dir}/index.html, or run: tensorboard --logdir {run.dir}")
