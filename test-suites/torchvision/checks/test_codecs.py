"""torchvision's image codecs against Pillow, which it requires, on generated images."""

from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image, features
from torchvision import io

CHANNELS = pytest.mark.parametrize("channels", [1, 3])


def picture(channels):
    """Return a smooth image, which JPEG preserves well, with a size that is not a multiple of the block size."""
    y, x = torch.meshgrid(torch.arange(45), torch.arange(67), indexing="ij")
    planes = [128 + 100 * torch.sin(x / (9 + 4 * plane) + y / (17 - 3 * plane) + plane) for plane in range(channels)]
    return torch.stack(planes).to(torch.uint8)


def written_by_pillow(image, kind, **options):
    file = BytesIO()
    Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy()).save(file, kind, **options)
    return torch.tensor(list(file.getvalue()), dtype=torch.uint8)


def read_by_pillow(data, mode=None):
    image = Image.open(BytesIO(bytes(data.tolist())))
    return torch.tensor(np.atleast_3d(image.convert(mode) if mode else image)).permute(2, 0, 1)


def check_near(actual, expected):
    """Allow small differences: JPEG libraries round and upsample colours in different ways."""
    assert actual.shape == expected.shape
    difference = (actual.float() - expected.float()).abs()
    assert difference.mean() < 3, f"off by {difference.mean()} on average"
    assert difference.max() < 25, f"off by up to {difference.max()}"


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_decoding_png(channels):
    assert torch.equal(io.decode_png(written_by_pillow(picture(channels), "PNG")), picture(channels))


@CHANNELS
def test_encoding_png(channels):
    assert torch.equal(read_by_pillow(io.encode_png(picture(channels))), picture(channels))


@CHANNELS
@pytest.mark.parametrize("progressive", [False, True])
def test_decoding_jpeg(channels, progressive):
    data = written_by_pillow(picture(channels), "JPEG", quality=95, progressive=progressive)
    check_near(io.decode_jpeg(data), picture(channels))


@CHANNELS
def test_encoding_jpeg(channels):
    check_near(read_by_pillow(io.encode_jpeg(picture(channels), quality=95)), picture(channels))


@pytest.mark.parametrize(("kind", "decode"), [("PNG", "decode_png"), ("JPEG", "decode_jpeg")])
def test_a_damaged_file_is_an_error_and_no_crash(kind, decode):
    """libpng and libjpeg report errors with longjmp, which can crash if their versions are mixed."""
    data = written_by_pillow(picture(3), kind)
    getattr(io, decode)(data)
    with pytest.raises(RuntimeError):
        getattr(io, decode)(torch.cat([data[:8], torch.zeros(60, dtype=torch.uint8)]))


def test_files(tmp_path):
    io.write_png(picture(3), str(tmp_path / "picture.png"))
    assert torch.equal(io.read_image(str(tmp_path / "picture.png")), picture(3))


@pytest.mark.skipif(not hasattr(io, "decode_gif"), reason="this version reads no GIF")
def test_decoding_gif():
    data = written_by_pillow(picture(3), "GIF")
    assert torch.equal(io.decode_gif(data), read_by_pillow(data, "RGB"))


@pytest.mark.skipif(not hasattr(io, "decode_webp"), reason="this version reads no WebP")
def test_decoding_webp():
    if not features.check("webp"):
        pytest.skip("Pillow cannot write WebP")
    try:
        decoded = io.decode_webp(written_by_pillow(picture(3), "WEBP", lossless=True))
    except RuntimeError as error:
        if "not compiled with" not in str(error):
            raise
        pytest.skip("built without libwebp, which is optional")
    assert torch.equal(decoded, picture(3))
