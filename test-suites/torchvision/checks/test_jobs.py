"""What jobs do with torchvision: load a folder of images, train a classifier, and detect objects."""

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchvision import datasets, io, models, transforms


def test_resizing_agrees_with_pillow():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 120, 3), dtype=np.uint8))
    resize = transforms.Resize((40, 50), antialias=True)
    as_tensor = transforms.PILToTensor()
    torch.testing.assert_close(resize(as_tensor(image)), as_tensor(resize(image)), rtol=0, atol=2)


def test_a_classifier_learns_from_a_folder(tmp_path, device):
    for channel, colour in enumerate(("red", "green")):
        (tmp_path / colour).mkdir()
        for number in range(4):
            image = torch.randint(0, 100, (3, 40, 40), dtype=torch.uint8)
            image[channel] += 150
            io.write_jpeg(image, str(tmp_path / colour / f"{number}.jpg"))
    data = datasets.ImageFolder(str(tmp_path), transforms.Compose([transforms.RandomCrop(32), transforms.ToTensor()]))
    model = models.resnet18(num_classes=2).to(device)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
    for _ in range(8):
        for images, labels in torch.utils.data.DataLoader(data, batch_size=8):
            loss = functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert min(losses) < losses[0] / 4


def test_a_detector_trains_and_detects(device):
    model = models.detection.fasterrcnn_mobilenet_v3_large_fpn(
        weights_backbone=None, num_classes=2, min_size=96, max_size=96, box_score_thresh=0
    ).to(device)
    images = list(torch.rand(2, 3, 96, 96, device=device))
    target = {"boxes": torch.tensor([[10.0, 20, 60, 70]], device=device), "labels": torch.tensor([1], device=device)}
    sum(model(images, [target, target]).values()).backward()
    gradient = next(model.backbone.parameters()).grad
    assert gradient.isfinite().all() and gradient.any()
    boxes = model.eval()(images)[0]["boxes"]
    assert len(boxes) and ((boxes >= 0) & (boxes <= 96)).all()
