import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import stoker
from stoker._native.image import pixels
from stoker.codecs.image import views
from stoker.codecs.image.pictures import Pictures
from stoker.codecs.image.stores import Pixels
from stoker.core.fields import Field
from stoker.image import RandAugment
from tests.codecs.image.making import distance, noise, photo


def pictures_of(array):
    field = Field(array.dtype, (None, None, *array.shape[2:]))
    return Pictures.whole(field, Pixels.of_arrays([array], field))


def triangle_weights(old, new):
    step = old / new
    offsets = np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * step
    weights = np.maximum(1 - np.abs(offsets) / max(step, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.fixture
def portable():
    """Calls a function with the vector variants off, and checks that AVX2 alone gives the same."""

    def call(function):
        try:
            pixels.limit_variants(1)
            by_avx2 = function()
            pixels.limit_variants(0)
            result = function()
        finally:
            pixels.limit_variants(2)
        assert all(np.array_equal(*pair) for pair in zip(by_avx2, result, strict=True))
        return result

    return call


def test_resizing_weighs_by_triangles_on_any_processor(portable):
    rng = np.random.default_rng(0)
    for seed in range(300):
        height, width, *size = rng.integers(1, rng.choice([6, 70, 200], 4)).tolist()
        array = noise(height, width, 1 + seed % 5, seed=seed)
        resized = pictures_of(array).resized(np.array([size]), views.BILINEAR)
        rows = np.tensordot(triangle_weights(height, size[0]), array, 1)
        assert distance(resized.value(0), triangle_weights(width, size[1]) @ rows).max() < 1.1
        assert np.array_equal(resized.values(), portable(resized.values))


def test_bicubic_is_pillows(portable):
    array = photo(60, 90)
    for height, width in (20, 31), (100, 200), (60, 7):
        resized = pictures_of(array).resized(np.array([[height, width]]), views.BICUBIC)
        expected = Image.fromarray(array).resize((width, height), Image.Resampling.BICUBIC)
        assert distance(resized.value(0), expected).mean() < 0.3
        assert np.array_equal(resized.values(), portable(resized.values))


def test_a_huge_reduction_keeps_the_mean():
    array = noise(2, 100_000)
    resized = pictures_of(array).resized(np.array([[1, 1]]), views.BILINEAR)
    assert abs(resized.value(0).item() - 127.5) < 1.5


@pytest.mark.parametrize("method", [views.NEAREST, views.BILINEAR, views.BICUBIC])
def test_composed_steps_give_what_single_steps_do(method):
    rng = np.random.default_rng(method)
    for seed in range(200):
        array = noise(*rng.integers(1, 40, 2), 3, seed=seed)
        composed = pictures_of(array)
        for step in rng.integers(4, size=6):
            sizes = composed.sizes
            if step == 0:
                corner = rng.integers(sizes // 2 + 1)
                size = rng.integers((sizes - corner + 1) // 2, sizes - corner + 1)
                composed = composed.cropped(corner, size)
                array = array[corner[0, 0] :, corner[0, 1] :][: size[0, 0], : size[0, 1]]
            elif step == 1:
                size = rng.integers(1, 40, (1, 2))
                composed = composed.resized(size, method)
                array = pictures_of(array).resized(size, method).value(0)
            else:
                composed, array = (
                    composed.flipped(step - 2, np.array([True])),
                    np.flip(array, step - 2),
                )
        # Mirrored weights may round the other way.
        assert distance(composed.value(0), array).max() <= (0 if method == views.NEAREST else 2)


def test_nearest_takes_the_pixel_under_each_centre():
    for dtype in np.uint8, np.int16, np.int64:
        array = noise(23, 40).astype(dtype)
        rows, columns = (2 * np.arange(50) + 1) * 23 // 100, (2 * np.arange(9) + 1) * 40 // 18
        resized = pictures_of(array).resized(np.array([[50, 9]]), views.NEAREST)
        assert np.array_equal(resized.value(0), array[rows][:, columns])


def test_masks_of_bytes_are_picked_alike_at_any_scale_on_any_processor(portable):
    rng = np.random.default_rng(0)
    for seed in range(600):
        array = noise(rng.integers(1, 12), rng.integers(1, 90), seed=seed)
        corner = rng.integers(array.shape) * rng.integers(2)
        extent = rng.integers(1, array.shape - corner + 1) if seed % 3 else array.shape - corner
        size, flip = rng.integers(1, (12, 70)), seed % 2 == 0
        rows, columns = (
            start + (2 * np.arange(count) + 1) * length // (2 * count)
            for start, length, count in zip(corner, extent, size, strict=True)
        )
        picked = pictures_of(array).cropped(corner[None], extent[None])
        picked = picked.resized(size[None], views.NEAREST).flipped(1, np.array([flip]))
        assert np.array_equal(picked.value(0), array[rows][:, columns[:: -1 if flip else 1]])
        assert np.array_equal(picked.values(), portable(picked.values))


def test_colours_are_the_same_on_any_processor(portable):
    image = stoker.image
    steps = image.ColorJitter(0.5, 0.5, 0.5, 0.5), image.GaussianBlur(7), image.Normalize(0.4, 0.3)
    data = stoker.Dataset({"x": noise(20, 21, 35, 3)}).decode(x="rgb").map(*steps)
    assert np.array_equal([row["x"] for row in data], portable(lambda: [row["x"] for row in data]))


def test_policies_are_the_same_on_any_processor(portable):
    rng = np.random.default_rng(0)
    for channels, kind in (3, "rgb"), (1, "gray"):
        arrays = [noise(*rng.integers(1, 50, 2), channels, seed=seed) for seed in range(150)]
        policies = RandAugment.from_timm("rand-m9-mstd5-inc1-n4-p1"), RandAugment(4, 20)
        data = stoker.Dataset({"x": arrays}).decode(x=kind).map(*policies)
        for wide, plain in zip(
            data.column("x"), portable(lambda d=data: d.column("x")), strict=True
        ):
            assert np.array_equal(wide, plain)


def test_blurring_weighs_by_bells_on_any_processor(portable):
    def bell_weights(length, kernel, sigma):
        bell = np.exp(-0.5 * ((np.arange(kernel) - kernel // 2) / sigma) ** 2)
        mirrored = np.pad(np.eye(length), ((kernel // 2,) * 2, (0, 0)), "reflect")
        return sliding_window_view(mirrored, kernel, axis=0) @ bell / bell.sum()

    rng = np.random.default_rng(0)
    for seed in range(100):
        array = noise(*rng.integers(1, 60, 2), 1 + seed % 5, seed=seed)
        (across, down), sigma = (2 * rng.integers(0, 14, 2) + 1).tolist(), rng.uniform(0.1, 4)
        blur = stoker.image.GaussianBlur((across, down), sigma, image="x")
        row = stoker.Dataset({"x": array[None]}).map(blur)
        rows = np.tensordot(bell_weights(len(array), down, sigma), array, 1)
        assert distance(row[0]["x"], bell_weights(array.shape[1], across, sigma) @ rows).max() < 1.1
        assert np.array_equal(row[0]["x"], portable(lambda row=row: row[0]["x"]))


def test_warps_weigh_as_numpy_does():
    def weights(offsets, method):
        d = np.abs(offsets)
        cubic = np.where(d < 1, (d - 2) * d * d + 1, ((5 - d) * d - 8) * d + 4) * (d < 2)
        return {views.NEAREST: d < 0.5, views.BILINEAR: np.maximum(1 - d, 0)}.get(method, cubic)

    rng, array = np.random.default_rng(0), noise(40, 50, 3)
    source, out = pictures_of(array).rendered(), np.empty((9, 11, 3), np.uint8)
    target = Pixels.of_arrays([out], Field(np.uint8, out.shape))
    for method in [views.NEAREST, views.BILINEAR, views.BICUBIC] * 10:
        back = np.column_stack([rng.uniform(-0.8, 0.8, (2, 2)), rng.uniform(19, 21, 2)])
        pixels.warp(target.planes, source.planes, back, bytes(3), method)
        x, y = np.tensordot(back, [*np.indices((9, 11))[::-1] + 0.5, np.ones((9, 11))], 1)
        down, across = (
            weights(np.arange(n) + 0.5 - at[..., None], method) for n, at in ((40, y), (50, x))
        )
        expected = np.einsum("ijy,ijx,yxc->ijc", down, across, array.astype(float))
        assert distance(out, expected.clip(0, 255)).max() < 1.1


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("weight", [0, 0.3])
@pytest.mark.parametrize("shape", [(1, 1), (700, 37), (2, 17_000)])
def test_mixing_is_a_weighted_roll_on_any_processor(portable, dtype, weight, shape):
    batch, own = noise(4, *shape).astype(dtype), np.float32(weight)
    wide = batch.astype(np.result_type(dtype, np.float32))
    expected = (
        wide * own + np.roll(wide, 1, axis=0) * (np.float32(1) - own) + (dtype == np.uint8) / 2
    )

    def mixed():
        copy = batch.copy()
        planes = Pixels.of_arrays([copy[0]], Field(dtype, shape)).planes
        pixels.mix(planes, copy.itemsize, 4, copy[0].nbytes, weight)
        return copy

    assert np.array_equal(mixed(), expected.astype(dtype))
    assert np.array_equal(mixed(), portable(mixed))


def test_tables_are_checked():
    store = Pixels.of_arrays([noise(4, 4)], Field(np.uint8, (4, 4)))
    targets, whole = views.targets_of(store.planes), views.whole(store.sizes)
    with pytest.raises(ValueError, match="differ in shape"):
        pixels.render(targets, store.planes, whole.repeat(2, axis=0), 1)
    with pytest.raises(ValueError, match="plane"):
        pixels.render(targets, store.planes, whole, 3)
    with pytest.raises(ValueError, match="change is out of range"):
        pixels.recolor(store.planes, np.array([1, np.nan]), 1, 1)
    with pytest.raises(ValueError, match="needs a pixel"):
        pixels.fill(store.planes, np.zeros(2, np.uint8), 1)
    with pytest.raises(ValueError, match="floats"):
        pixels.fill_with_noise(store.planes, np.zeros(1, np.uint64), np.zeros(4096, np.float32), 1)
    with pytest.raises(ValueError, match="weight"):
        pixels.mix(store.planes, 1, 1, 16, 1.5)
    whole[0, 0, views.FIRST] = 1
    with pytest.raises(ValueError, match="view is out of range"):
        pixels.render(targets, store.planes, whole, 1)
