from collections import Counter
from typing import Any

from trueppo.errors import ShapeError


def check_shapes(axes: str, **arrays: Any) -> None:
    """Demand one shape, with the given axes, and name the argument that differs."""
    shapes = {name: tuple(getattr(array, "shape", ())) for name, array in arrays.items()}
    layout = f"[{', '.join(axes.split())}]"
    for name, shape in shapes.items():
        if len(shape) != len(axes.split()):
            raise ShapeError(f"{name} has shape {shape}, but must be an array {layout}.")
    if len(set(shapes.values())) > 1:
        usual = Counter(shapes.values()).most_common(1)[0][0]
        odd = next(name for name, shape in shapes.items() if shape != usual)
        like = next(name for name, shape in shapes.items() if shape == usual)
        raise ShapeError(
            f"{odd} has shape {shapes[odd]}, but {like} has {usual}. Both must be {layout}."
        )
