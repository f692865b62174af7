"""Train the digit classifier and write every sample file. Needs scikit-learn, for its copy of the UCI digits."""

from pathlib import Path

import numpy as np
from export import EPSILON, Arrays, caffemodel, onnx_model, prototxt, tflite_model
from PIL import Image
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent
NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FILTERS, EPOCHS, BATCH = 16, 20, 32


def patches_of(images: np.ndarray) -> np.ndarray:
    """Each pixel's 3x3 neighbourhood, scaled to 0..1: [images * 64, 9]."""
    padded = np.pad(images / 255, [(0, 0), (1, 1), (1, 1)])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, 9)


def forward(model: Arrays, images: np.ndarray) -> Arrays:
    """Without stored statistics, batch norm uses those of `images`."""
    patches = patches_of(images)
    filtered = patches @ model["kernels"].T
    mean, variance = model.get("mean", filtered.mean(0)), model.get("variance", filtered.var(0))
    normal = (filtered - mean) / np.sqrt(variance + EPSILON)
    cells = np.maximum(normal * model["gamma"] + model["beta"], 0).reshape(-1, 4, 2, 4, 2, FILTERS)
    pooled = cells.max((2, 4), keepdims=True)
    features = pooled.reshape(len(images), -1)
    logits = features @ model["dense"].T + model["bias"]
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return {
        "patches": patches,
        "mean": mean,
        "variance": variance,
        "normal": normal,
        "winners": (cells == pooled) & (cells > 0),
        "features": features,
        "probabilities": powers / powers.sum(1, keepdims=True),
    }


def gradients(model: Arrays, images: np.ndarray, labels: np.ndarray) -> Arrays:
    """Of the mean cross-entropy."""
    seen = forward(model, images)
    normal = seen["normal"]
    logits = (seen["probabilities"] - np.eye(10)[labels]) / len(labels)
    cells = ((logits @ model["dense"]).reshape(-1, 4, 1, 4, 1, FILTERS) * seen["winners"]).reshape(-1, FILTERS)
    filtered = cells - cells.mean(0) - normal * (cells * normal).mean(0)
    filtered *= model["gamma"] / np.sqrt(seen["variance"] + EPSILON)
    return {
        "kernels": filtered.T @ seen["patches"],
        "gamma": (cells * normal).sum(0),
        "beta": cells.sum(0),
        "dense": logits.T @ seen["features"],
        "bias": logits.sum(0),
    }


def train(images: np.ndarray, labels: np.ndarray) -> Arrays:
    """Gradient descent with momentum and a falling rate."""
    random = np.random.default_rng(0)
    model = {
        "kernels": random.normal(0, 0.3, (FILTERS, 9)),
        "gamma": np.ones(FILTERS),
        "beta": np.zeros(FILTERS),
        "dense": random.normal(0, 0.05, (10, 16 * FILTERS)),
        "bias": np.zeros(10),
    }
    velocity = {name: np.zeros_like(value) for name, value in model.items()}
    for epoch in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            for name, gradient in gradients(model, images[batch], labels[batch]).items():
                velocity[name] = 0.9 * velocity[name] + gradient
                model[name] -= 0.03 * (1 - epoch / EPOCHS) * velocity[name]
    seen = forward(model, images)
    model |= {"mean": seen["mean"], "variance": seen["variance"]}
    return {name: value.astype(np.float32) for name, value in model.items()}


def main() -> None:
    digits = load_digits()
    images, labels = np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target
    held_out = np.arange(len(images)) % 5 == 0
    model = train(images[~held_out], labels[~held_out])
    right = forward(model, images[held_out])["probabilities"].argmax(1) == labels[held_out]
    print(f"held-out accuracy: {right.sum()} of {right.size} ({right.mean():.1%})")

    (FOLDER / "digits.onnx").write_bytes(onnx_model(model))
    (FOLDER / "digits.tflite").write_bytes(tflite_model(model))
    (FOLDER / "digits.prototxt").write_text(prototxt(model))
    (FOLDER / "digits.caffemodel").write_bytes(caffemodel(model))
    (FOLDER / "labels.txt").write_text("\n".join(NAMES) + "\n")
    planes = images[:, None].astype(np.float32)
    np.savez_compressed(FOLDER / "calibration.npz", image=planes[~held_out][:200])
    np.savez_compressed(FOLDER / "held_out.npz", image=planes[held_out], labels=labels[held_out])
    (FOLDER / "images").mkdir(exist_ok=True)
    for label, name in enumerate(NAMES):
        Image.fromarray(images[held_out][right & (labels[held_out] == label)][0]).save(
            FOLDER / "images" / f"{name}.png"
        )


if __name__ == "__main__":
    main()
